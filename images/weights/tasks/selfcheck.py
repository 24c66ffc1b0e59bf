"""Accept the toolchain only if its NumPy and its torch round to 16 bits alike."""

from __future__ import annotations

import numpy as np
import torch

from harness.step import Step, StepError
from reference.tasks.versions import record_versions

from .floats import converted


def run(step: Step) -> None:
    record_versions(step)
    bits = np.random.default_rng(0).integers(0, 0x7F800000, 1 << 16, np.uint32)
    numbers = np.concatenate([bits, bits >> 12 << 12]).view(np.float32)  # the second half holds ties
    for name, dtype in (("F16", torch.float16), ("BF16", torch.bfloat16)):
        if (
            converted(numbers, "F32", name).tobytes()
            != torch.from_numpy(numbers).to(dtype).view(torch.int16).numpy().tobytes()
        ):
            raise StepError(f"NumPy and torch round to {name} differently.")
