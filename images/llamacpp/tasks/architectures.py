"""List the model classes that this toolchain's converter knows."""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path

from harness.step import Step


def run(step: Step) -> None:
    script = Path(os.environ["LLAMA_CONVERTER"])
    sys.path.insert(0, str(script.parent))
    importlib.import_module(script.stem)  # which finds its package
    conversion = importlib.import_module("conversion")
    step.job.result = {"text": sorted(conversion.TEXT_MODEL_MAP), "mmproj": sorted(conversion.MMPROJ_MODEL_MAP)}
