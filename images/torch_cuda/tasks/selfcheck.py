"""The reference toolchain's check, and which CUDA this torch was built for. There may be no GPU."""

from __future__ import annotations

import torch  # type: ignore[import-not-found, unused-ignore]

from harness.step import Step
from reference.tasks import selfcheck


def run(step: Step) -> None:
    selfcheck.run(step)
    step.versions["cuda"] = str(torch.version.cuda)
