"""Accept a toolchain only if its programs, scripts and templates are there, and belong together."""

from __future__ import annotations

import os
import runpy
import shutil
from pathlib import Path

from harness.step import Step, StepError

from .versions import record_versions

_SCRIPTS = Path("/app")
_NEEDED = ("examples/quantization/quantize.py", "all_models/inflight_batcher_llm/ensemble/config.pbtxt")


def run(step: Step) -> None:
    record_versions(step)
    if os.environ.get("WITHOUT_ENGINES"):
        if "tensorrt_llm" not in step.versions:  # beside it, ModelOpt may load libraries that need a driver
            import modelopt.torch.export  # noqa: F401
        elif "nvidia-modelopt" not in step.versions:
            raise StepError("it lacks nvidia-modelopt")
        return
    missing = [program for program in ("trtllm-build", "tritonserver", "mpirun") if not shutil.which(program)]
    missing += [str(_SCRIPTS / name) for name in _NEEDED if not (_SCRIPTS / name).exists()]
    if missing:
        raise StepError(f"it lacks {', '.join(missing)}")
    if (_SCRIPTS / "version.py").exists():
        scripts, wheel = runpy.run_path(str(_SCRIPTS / "version.py"))["__version__"], step.versions.get("tensorrt_llm")
        if scripts != wheel:
            raise StepError(f"its scripts are TensorRT-LLM {scripts}'s, and its wheel is {wheel}")
