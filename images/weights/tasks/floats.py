"""Rounding between float types in NumPy, since importing torch takes as long as converting a billion weights.

Types go by their names in safetensors. A bfloat16 is held as its bits.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

DTYPES = {
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    "BF16": np.dtype("uint16"),
    "U8": np.dtype("uint8"),
    "BOOL": np.dtype("bool"),
}
INFINITY = {"F16": 0x7C00, "BF16": 0x7F80, "F32": 0xFF << 23, "F64": 0x7FF << 52}


def as_numbers(slab: Any, kind: str) -> Any:
    return (slab.astype(np.uint32) << 16).view(np.float32) if kind == "BF16" else slab


def is_finite(slab: Any, kind: str) -> bool:
    """By the bits: without its sign, NaN lies above infinity."""
    bits = slab.view(f"int{8 * slab.itemsize}")
    return bool((bits & np.iinfo(bits.dtype).max).max(initial=0) < INFINITY[kind])


def _rounded(numbers: Any, wanted: str) -> Any:
    with np.errstate(over="ignore", invalid="ignore"):
        if wanted != "BF16":
            return numbers.astype(DTYPES[wanted])
        bits = numbers.astype(np.float32, copy=False).view(np.uint32)
    return ((bits + (0x7FFF + (bits >> 16 & 1))) >> 16).astype(np.uint16)  # to the nearest, and ties to even


@cache
def _table(kind: str, wanted: str) -> Any:
    return _rounded(as_numbers(np.arange(1 << 16, dtype=np.uint16).view(DTYPES[kind]), kind), wanted)


def converted(slab: Any, kind: str, wanted: str) -> Any:
    """Of finite numbers. One that is too large becomes infinite."""
    if kind == wanted:
        return slab
    if slab.itemsize == 2:
        return _table(kind, wanted).take(slab.view(np.uint16), mode="wrap")
    return _rounded(slab, wanted)
