"""Accept a toolchain only if its TensorRT loads. There is no GPU here, so no more can be asked of it."""

from __future__ import annotations

import importlib
import importlib.util
import shutil

from harness.step import Step, StepError

from .asking import ask


def run(step: Step) -> None:
    step.versions["numpy"] = importlib.import_module("numpy").__version__
    ask(step, "import", {}, "Check `base`, and that TENSORRT_PYTHON is the Python that has TensorRT's bindings.")
    if importlib.util.find_spec("uff"):
        step.versions.update({name: importlib.import_module(name).__version__ for name in ("uff", "graphsurgeon")})
        if not shutil.which("convert-to-uff"):
            raise StepError("convert-to-uff is not on the PATH.")
