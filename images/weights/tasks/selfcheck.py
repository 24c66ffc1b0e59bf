"""Accept the toolchain only if its torch rounds to 16 bits as the standard says."""

from __future__ import annotations

import torch

from harness.step import Step, StepError
from reference.tasks.versions import record_versions


def run(step: Step) -> None:
    record_versions(step)
    if torch.tensor([2049.0, 2051.0, 65520.0]).half().tolist() != [2048, 2052, float("inf")]:
        raise StepError("torch does not round to the nearest even float16.")
