"""Find a graph's weights, and put other nodes in place of those that read them."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from harness.step import StepError

# Which input holds the weight.
_WEIGHT_INPUT = {"MatMul": 1, "Gemm": 1, "Conv": 1, "Gather": 0}
_LEAST_WEIGHTS = 1024


def weight_of(node: Any) -> Any:
    """The learned matrix or kernel that the node reads, if it is worth narrowing."""
    if node.op_type not in _WEIGHT_INPUT or (node.op_type == "Gather" and node.attributes.get_int("axis", 0)):
        return None
    value = node.inputs[_WEIGHT_INPUT[node.op_type]]
    tensor = value.const_value
    if tensor is None or tensor.dtype != ir.DataType.FLOAT or tensor.size < _LEAST_WEIGHTS:
        return None
    return value if len(tensor.shape) == 2 or node.op_type == "Conv" else None


def require_within(weight: Any, node: Any, values: Any, largest: float) -> None:
    if (found := max(values.max(), -values.min())) > largest:
        # The exporter renames a transposed weight, but its node keeps the module's path.
        path = ".".join(node.name.split("/")[1:-1])
        name = f"{path}.weight" if weight.name.startswith("onnx::") and path else weight.name
        raise StepError(f"{name} holds {found:.3g}, beyond the largest float16 number, {largest:.5g}.\nChoose fp32.")


class Rewriter:
    """New nodes go before `place`. What is made twice from the same values is made once."""

    def __init__(self, graph: Any) -> None:
        self.graph, self.place, self.opset = graph, None, graph.opset_imports[""]
        self._made: dict[object, Any] = {}
        self._numbers = count()

    def _once(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Any:
        def make() -> Any:
            node = ir.node(kind, inputs, attributes, name=f"narrowed/{kind}_{next(self._numbers)}")
            node.outputs[0].name = f"{node.name}_output"
            self.graph.insert_before(self.place, node)
            return node.outputs[0]

        return self._once((kind, inputs, repr(attributes)), make)

    def cast(self, value: Any, dtype: Any) -> Any:
        return self.op("Cast", value, to=int(dtype))

    def constant(self, name: str, compute: Callable[[], Any], dtype: Any, shape: Any) -> Any:
        """Computed only when it is written, so that one weight at a time is in memory."""

        def make() -> Any:
            kind, dims = ir.DataType.from_numpy(np.dtype(dtype)), ir.Shape(shape)
            tensor = ir.LazyTensor(lambda: ir.tensor(np.asarray(compute(), dtype, order="C")), kind, dims, name=name)
            value = ir.Value(name=name, const_value=tensor, type=ir.TensorType(kind), shape=dims)
            self.graph.register_initializer(value)
            return value

        return self._once(name, make)

    def literal(self, values: Any, dtype: Any) -> Any:
        return self.constant(f"narrowed/{np.dtype(dtype)}_{values}", lambda: values, dtype, np.shape(values))

    def replace(self, node: Any, value: Any) -> None:
        old = node.outputs[0]
        name, value.type, value.shape = old.name, old.type, old.shape
        old.replace_all_uses_with(value, replace_graph_outputs=True)
        self.graph.remove(node, safe=True)
        self._made = {key: made for key, made in self._made.items() if made is not value}
        value.name = name
