"""Passes over whole arrays, simple enough for LLVM to vectorise unaided."""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from .compiling import compiled, readable

_HALVES, _WORDS, _ROWS = readable(types.uint16), readable(types.uint32), readable(types.float32, 2)
_OUTPUT_WORDS, _OUTPUT_FLOATS = types.uint32[::1], types.float32[::1]


def widen_bf16(halves: NDArray[np.uint16]) -> NDArray[np.float32]:
    """The float32 values of bfloat16 bit patterns."""
    return _widen(_widen_bf16, halves)


def widen_f16(halves: NDArray[np.uint16]) -> NDArray[np.float32]:
    """The float32 values of float16 bit patterns."""
    return _widen(_widen_f16, halves)


def largest_magnitude(values: NDArray[np.float32]) -> float:
    """NaN if any value is NaN, otherwise the largest absolute value, which is 0 for an empty array."""
    if values.dtype != np.float32:
        raise TypeError(f"expected float32 values, not {values.dtype}")
    bits = compiled(_largest_bits, _WORDS)(values.ravel().view(np.uint32))
    return float(np.uint32(bits).view(np.float32))


def mean_squares(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each row's mean square, summed in float32 from left to right."""
    means = np.empty(len(rows), dtype=np.float32)
    compiled(_mean_squares, _ROWS, _OUTPUT_FLOATS)(rows, means)
    return means


def _widen(function: Any, halves: NDArray[np.uint16]) -> NDArray[np.float32]:
    if halves.dtype != np.uint16:
        raise TypeError(f"expected uint16 bit patterns, not {halves.dtype}")
    widened = np.empty(halves.shape, dtype=np.float32)
    compiled(function, _HALVES, _OUTPUT_WORDS)(halves.ravel(), widened.ravel().view(np.uint32))
    return widened


# Numba computes with 64-bit integers. The casts below let LLVM keep to 32-bit lanes.


def _widen_bf16(halves: Any, words: Any) -> None:
    for i in range(halves.size):
        words[i] = np.uint32(halves[i]) << 16


def _widen_f16(halves: Any, words: Any) -> None:
    for i in range(halves.size):
        magnitude = np.int32(halves[i] & 0x7FFF)
        subnormal = np.float32(np.float32(magnitude) * np.float32(2.0**-24)).view(np.int32)
        rebias = np.int32((127 - 15) << 23) if magnitude < 0x7C00 else np.int32((255 - 31) << 23)
        normal = np.int32((magnitude << 13) + rebias)
        words[i] = (subnormal if magnitude < 0x400 else normal) | np.int32((halves[i] & 0x8000) << 16)


def _largest_bits(words: Any) -> Any:
    # Without their sign, floats sort like their bits, with infinity and then NaN on top.
    largest = np.uint32(0)
    for i in range(words.size):
        largest = max(largest, np.uint32(words[i] & 0x7FFFFFFF))
    return largest


def _mean_squares(rows: Any, means: Any) -> None:
    # A row's additions must wait for each other, so four rows advance together.
    count, width = rows.shape
    for first in range(0, count, 4):
        second, third, fourth = min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)
        a = b = c = d = np.float32(0)
        for i in range(width):
            a += rows[first, i] * rows[first, i]
            b += rows[second, i] * rows[second, i]
            c += rows[third, i] * rows[third, i]
            d += rows[fourth, i] * rows[fourth, i]
        size = np.float32(width)
        means[first], means[second], means[third], means[fourth] = a / size, b / size, c / size, d / size
