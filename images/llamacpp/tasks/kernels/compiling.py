"""Turns functions and block encoders into machine code on first use, through Numba and its disk cache.

Numba only notices edits to the file that defines a cached function, so NUMBA_CACHE_DIR must change with the source
of this whole package.
"""

import threading
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic

from .formats import FORMATS
from .tiles import emit_quantizer

Kernel = Callable[..., Any]

_OPTIONS: dict[str, Any] = {"nogil": True, "cache": True, "error_model": "numpy", "no_cfunc_wrapper": True}

_lock = threading.Lock()
_kernels: dict[str, Kernel] = {}


def readable(element: Any, dimensions: int = 1) -> Any:
    """The type of a contiguous input. Writable arrays convert to it, so one signature serves both kinds."""
    return types.Array(element, dimensions, "C", readonly=True)


_FLOATS, _OUTPUT_BYTES = readable(types.float32), types.uint8[::1]


def compiled(function: Kernel, *arguments: Any) -> Kernel:
    """`function` for exactly these argument types, compiled or loaded once for each qualified name."""
    name = function.__qualname__
    if name not in _kernels:
        with _lock:
            if name not in _kernels:
                _kernels[name] = numba.njit(arguments, **_OPTIONS)(function)
    return _kernels[name]


def _register_lanes(context: Any) -> int:
    """How many floats a register of the CPU being compiled for holds. It bears on speed alone."""
    features = context.codegen().magic_tuple()[2].split(",")
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


def _type_quantize_blocks(
    _typing_context: Any,
    type_name: Any,
    weighted: Any,
    values: Any,
    importance: Any,
    variances: Any,
    packed: Any,
    per_row: Any,
) -> Any:
    if not isinstance(type_name, types.StringLiteral) or not isinstance(weighted, types.BooleanLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        layout = FORMATS[type_name.literal_value]
        function = emit_quantizer(builder.module, "encode", layout, weighted.literal_value, _register_lanes(context))
        arrays = [context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(2, 6)]
        blocks = builder.udiv(arrays[0].nitems, arrays[0].nitems.type(layout.block_weights))
        builder.call(function, [*(array.data for array in arrays), blocks, arguments[6]])
        return context.get_dummy_value()

    return types.none(type_name, weighted, values, importance, variances, packed, per_row), generate


_quantize_blocks: Any = intrinsic(prefer_literal=True)(_type_quantize_blocks)


def quantizer(type_name: str, weighted: bool) -> Kernel:
    """The kernel of one type, whose flat arguments are described at emit_quantizer()."""

    # The closure holds only a string and a bool, so Numba's cache key is the same in every process.
    def kernel(values: Any, importance: Any, variances: Any, packed: Any, blocks_per_row: int) -> None:
        _quantize_blocks(type_name, weighted, values, importance, variances, packed, blocks_per_row)

    # The name decides the cache's file names. Under a shared one, processes that compile different types at the same
    # moment could overwrite each other's code.
    kernel.__qualname__ = f"quantize_{type_name}_{'weighted' if weighted else 'plain'}"
    return compiled(kernel, _FLOATS, _FLOATS, _FLOATS, _OUTPUT_BYTES, types.int64)
