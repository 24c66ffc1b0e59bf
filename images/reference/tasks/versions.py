from __future__ import annotations

from harness.step import Step
from harness.versions import record_packages


def record_versions(step: Step) -> None:
    record_packages(step, "torch", "transformers", "peft")
