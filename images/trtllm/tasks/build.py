"""From a checkpoint to one engine for each rank."""

from __future__ import annotations

from harness.step import Step

from .programs import run_program
from .validation import engine_faults, refuse
from .versions import record_versions


def run(step: Step) -> None:
    record_versions(step)
    params = step.job.params
    run_program(step, params["command"])
    refuse("engine", engine_faults(step.job.out / params["serving"]["engine"], params, step.versions["tensorrt_llm"]))
    step.job.result = {
        "tensorrt_llm": step.versions["tensorrt_llm"],
        "gpu": f"sm{params['gpu']}",
        **params["limits"],
        "serving": params["serving"],
    }
