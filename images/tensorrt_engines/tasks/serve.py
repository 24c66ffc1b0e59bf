"""Run engines for onnx_export's `serve`, which has the tokenizer that these toolchains lack."""

from __future__ import annotations

import os
import sys

from answering import SOCKET
from harness.step import Step

from .nvinfer import keeping


def run(step: Step) -> None:
    step.run(os.environ.get("TENSORRT_PYTHON", sys.executable), "-m", keeping.__name__, step.inputs["artifact"], SOCKET)
