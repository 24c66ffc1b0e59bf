"""Refuse weights that no file should hold, by the source's name for them."""

from __future__ import annotations

import math

import numpy as np

from harness.weights import not_finite

from .conversion import Conversion
from .gguf_header import Tensor

LARGEST_FLOAT16 = 65504.0
_CHUNK_WEIGHTS = 1 << 21


def require_finite(conversion: Conversion, tensor: Tensor, peak: float) -> float:
    if not math.isfinite(peak):
        raise not_finite(conversion.describe(tensor))
    return peak


def overflow(conversion: Conversion, tensor: Tensor, peak: float, kind: str) -> str:
    return (
        f"{conversion.describe(tensor)} holds {peak:.3g}, which overflows the 16-bit floats of {kind}.\n"
        "Build BF16 or F32 instead."
    )


def finite_peaks(conversion: Conversion) -> dict[Tensor, float]:
    """Each tensor's largest magnitude, for the routes that do not see every weight anyway."""
    peaks: dict[Tensor, float] = {}
    for tensor in (tensor for tensor in conversion.tensors.values() if tensor.type.name in ("F32", "F16", "BF16")):
        stride = max(1, _CHUNK_WEIGHTS // tensor.dims[0])
        for row in range(0, tensor.rows, stride):
            raw = conversion.read(tensor, row, min(stride, tensor.rows - row))
            if tensor.type.name == "BF16":
                raw = (raw.view(np.uint16).astype(np.uint32) << 16).view(np.uint8)
            values = raw.view(np.float16 if tensor.type.name == "F16" else np.float32)
            peak = require_finite(conversion, tensor, float(np.abs(values).max()))
            peaks[tensor] = max(peak, peaks.get(tensor, 0))
    return peaks
