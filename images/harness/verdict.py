"""The one verdict format of every backend."""

from __future__ import annotations

from .step import Job


class Verdict:
    def __init__(self) -> None:
        self.checks: list[dict[str, object]] = []
        self.metrics: dict[str, float] = {}
        self.notes: list[str] = []
        self.sample: str | None = None

    def check(self, name: str, passed: bool, detail: str) -> None:
        print("pass" if passed else "FAIL", f"{name}: {detail}", flush=True)
        self.checks.append({"name": name, "passed": bool(passed), "detail": detail})

    @property
    def faults(self) -> list[str]:
        return [f"{check['name']}: {check['detail']}" for check in self.checks if not check["passed"]]

    def deliver(self, job: Job, remedy: str) -> None:
        job.result = {"checks": self.checks, "metrics": self.metrics, "notes": self.notes, "sample": self.sample}
        if self.faults:
            job.error = "\n".join(["it does not behave like the original model.", *self.faults, remedy])
