"""Which TensorRT this is."""

import importlib
import os
from typing import Any


class RefusedError(Exception):
    """TensorRT, or the driver, would not do something."""


class Api:
    def __init__(self) -> None:
        self.trt: Any = importlib.import_module(os.environ.get("TENSORRT_MODULE", "tensorrt"))
        self.logger = self.trt.Logger(self.trt.Logger.WARNING)
        # TensorRT-RTX counts its own versions from 1, and has the interface of 11.
        self.is_rtx = "rtx" in self.trt.__name__
        self.is_seven = not self.is_rtx and self.trt.__version__.startswith("7.")


def type_name(dtype: Any) -> str:
    """Such as FLOAT. TensorRT 7's enumerations may have no `name`."""
    return str(dtype).rpartition(".")[2]
