"""float16 for the weights and their products, as under autocast.

Norms, softmax, rotary angles and the residual sum stay in float32: that is where whole-graph converters overflow.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from .rewriting import Rewriter, require_within

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


def _halved(edit: Rewriter, node: Any, value: Any) -> Any:
    if value.const_value is None:
        return edit.cast(value, _HALF)

    def compute() -> Any:
        values = value.const_value.numpy()
        require_within(value, node, values, float(np.finfo(np.float16).max))
        return values

    return edit.constant(f"{value.name}.fp16", compute, np.float16, value.const_value.shape)


def to_half(edit: Rewriter, node: Any, weight: Any) -> Any:
    if node.op_type == "Gather":
        return edit.cast(edit.op("Gather", _halved(edit, node, weight), node.inputs[1]), _FLOAT)
    if "/wo/" in node.name:  # T5's outputs pass 65504 here, and transformers too computes them in float32
        return edit.op(node.op_type, node.inputs[0], edit.cast(_halved(edit, node, weight), _FLOAT))
    inputs = [_halved(edit, node, value) for value in node.inputs]
    return edit.cast(edit.op(node.op_type, *inputs, **node.attributes), _FLOAT)
