from __future__ import annotations

import torch
import transformers

from harness.step import Step


def record_versions(step: Step) -> None:
    step.versions.update(torch=str(torch.__version__), transformers=transformers.__version__)
