"""Accept a llama.cpp toolchain only if every part that the steps use is there and starts."""

from __future__ import annotations

import os
import sys

import gguf  # noqa: F401
import numba
import transformers

from harness.step import Step, StepError

from . import tools


def run(step: Step) -> None:
    tools.record_version(step)
    step.versions.update(numba=numba.__version__, transformers=transformers.__version__)
    step.run(sys.executable, os.environ["LLAMA_CONVERTER"], "--help", quiet=True)
    for program in ("llama-server", "llama-imatrix"):
        step.run(program, "--version")
    if "Q4_K_M" not in tools.quantize_help():
        raise StepError("llama-quantize does not start.")
