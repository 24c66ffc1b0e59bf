"""From a Hugging Face model to a TensorRT-LLM checkpoint."""

from __future__ import annotations

from pathlib import Path

from harness.step import Step

from .calibration import write_datasets
from .programs import run_program
from .validation import checkpoint_faults, refuse
from .versions import record_versions


def run(step: Step) -> None:
    record_versions(step)
    params = step.job.params
    if "texts" in step.inputs:
        write_datasets(step.inputs["texts"], Path(), params["passages"])
    run_program(step, params["command"])
    refuse("checkpoint", checkpoint_faults(step.job.out, params["expected"]))
