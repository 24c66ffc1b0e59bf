"""8-bit weights with a scale for each output channel, in standard operators only.

Matrix products also round their activations, with a scale for each token. With one scale for a whole batch, as
DynamicQuantizeLinear has, an answer would depend on its padding and neighbours, and one outlier would ruin them all.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from .rewriting import Rewriter

_FLOAT = ir.DataType.FLOAT
_FULL_RANGE = 127
# Processors without VNNI add two products in 16 bits. 2 x 255 x 64 fits, so that all give the verified result.
_PRODUCT_RANGE = 64
_ZERO_POINT = 128


def _rounded(
    edit: Rewriter, name: str, values: Callable[[], Any], shape: Any, axis: int, steps: int
) -> tuple[Any, Any]:
    """The integers, and their scales along `axis`."""
    others = tuple(index for index in range(len(shape)) if index != axis)

    @cache
    def scales() -> Any:
        largest = np.maximum(values().max(others, keepdims=True), -values().min(others, keepdims=True))
        return np.where(largest > 0, largest / steps, 1).astype(np.float32)

    def integers() -> Any:
        scaled = values() / scales()
        return np.rint(scaled, out=scaled)

    # A vector where it lies along the last axis, which is the form that onnxruntime fuses.
    dims = [size if index == axis else 1 for index, size in enumerate(shape)][axis:]
    return (
        edit.constant(f"{name}.int8_{axis}", integers, np.int8, shape),
        edit.constant(f"{name}.scale_{axis}", lambda: scales().reshape(dims), np.float32, dims),
    )


def _product(edit: Rewriter, activations: Any, integers: Any, scales: Any) -> Any:
    magnitudes = edit.op("Abs", activations)
    if edit.opset >= 18:
        largest = edit.op("ReduceMax", magnitudes, edit.literal([-1], np.int64))
    else:
        largest = edit.op("ReduceMax", magnitudes, axes=[-1])
    step = edit.op(
        "Add", edit.op("Div", largest, edit.literal(_FULL_RANGE, np.float32)), edit.literal(1e-30, np.float32)
    )
    zero = edit.literal(_ZERO_POINT, np.uint8)
    rounded = edit.op("QuantizeLinear", edit.op("Div", activations, step), edit.literal(1, np.float32), zero)
    sums = edit.cast(edit.op("MatMulInteger", rounded, integers, zero), _FLOAT)
    return edit.op("Mul", edit.op("Mul", sums, scales), step)


def to_int8(edit: Rewriter, node: Any, weight: Any) -> Any:
    tensor, name = weight.const_value, weight.name
    if node.op_type == "MatMul":
        return _product(edit, node.inputs[0], *_rounded(edit, name, tensor.numpy, tensor.shape, 1, _PRODUCT_RANGE))
    plain = node.attributes.get_float("alpha", 1) == node.attributes.get_float("beta", 1) == 1
    if node.op_type == "Gemm" and plain and not any(node.attributes.get_int(key, 0) for key in ("transA", "transB")):
        product = _product(edit, node.inputs[0], *_rounded(edit, name, tensor.numpy, tensor.shape, 1, _PRODUCT_RANGE))
        return edit.op("Add", product, node.inputs[2]) if len(node.inputs) > 2 else product
    integers, scales = _rounded(edit, name, tensor.numpy, tensor.shape, 0, _FULL_RANGE)
    if node.op_type == "Gather":
        rows = edit.cast(edit.op("Gather", integers, node.inputs[1]), _FLOAT)
        return edit.op("Mul", rows, edit.op("Gather", scales, node.inputs[1]))
    # Convolutions and final classifiers are only stored in 8 bits: integer convolution needs calibration pictures.
    restored = edit.op("Mul", edit.cast(integers, _FLOAT), scales)
    return edit.op(node.op_type, node.inputs[0], restored, *node.inputs[2:], **node.attributes)
