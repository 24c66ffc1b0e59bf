"""Run NVIDIA's programs, and say why one failed."""

from __future__ import annotations

import re
import subprocess

from harness.step import Step, StepError, complaint

_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemory", re.IGNORECASE)
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception)\b.*", re.MULTILINE)


def run_program(step: Step, command: list[str]) -> None:
    """Their logs are full of harmless errors, so the cause is the last Python exception."""
    lines = []
    words = step.record(*command)
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace") as process:
        for line in process.stdout or ():
            print(line, end="")
            lines.append(line)
    if process.returncode:
        output = "".join(lines)
        cause = [complaint(output), *_EXCEPTION.findall(output)][-1][:400]
        remedy = "Try a later toolchain."
        if _OUT_OF_MEMORY.search(output):
            remedy = "Free the GPU, lower `max_batch_size` or the lengths, or raise `tensor_parallel`."
        raise StepError(f"NVIDIA's program failed with status {process.returncode}: {cause}\n{remedy}")
