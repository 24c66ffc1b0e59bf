"""What a task is given, and how it reports."""

from __future__ import annotations

import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PROGRESS_MARK = "@progress "


class StepError(Exception):
    """A failure whose message, cause and remedy, is shown to the user as it is."""


@dataclass
class Job:
    """One artifact of a step. A batched step has several, which can fail separately."""

    params: dict[str, Any]
    out: Path
    result: dict[str, Any] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    error: str | None = None


@dataclass
class Step:
    jobs: list[Job]
    inputs: dict[str, Path]
    threads: int
    memory: int
    commands: list[list[str]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    _last_progress: float = 0.0

    @property
    def job(self) -> Job:
        (only,) = self.jobs
        return only

    def progress(self, fraction: float, activity: str) -> None:
        if time.monotonic() - self._last_progress > 0.25:
            self._last_progress = time.monotonic()
            print(f"\n{PROGRESS_MARK}{fraction:.3f} {activity}", flush=True)

    def record(self, *command: object) -> list[str]:
        words = [str(word) for word in command]
        self.commands.append(words)
        print("$", *words, flush=True)
        return words

    def run(self, *command: object, quiet: bool = False) -> str:
        """Run a program and return its output, which is logged as it comes or, if `quiet`, only on failure."""
        words = self.record(*command)
        lines = []
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace") as process:
            for line in process.stdout or ():
                lines.append(line)
                if not quiet:
                    print(line, end="")
        output = "".join(lines)
        if process.returncode:
            print(output if quiet else "")
            raise StepError(f"{words[0]} failed with status {process.returncode}: {complaint(output)}")
        return output


def complaint(output: str) -> str:
    """The line of a failed program's output that most likely says why."""
    lines = [line.strip() for line in output.splitlines() if line.strip()] or ["it printed nothing"]
    for sign in ("error loading model", "failed to quantize:", "GGML_ASSERT", "error"):
        for line in lines:
            if sign in line:
                return line[:400]
    return lines[-1][:400]
