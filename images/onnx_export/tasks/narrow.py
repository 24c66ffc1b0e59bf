"""Make the fp16 or int8 form of exported graphs. Their inputs and outputs stay float32."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes import common as passes

from harness.step import Step, StepError

from .half import to_half
from .int8 import to_int8
from .rewriting import Rewriter, weight_of
from .versions import record_versions

_LARGEST_SINGLE_FILE = 1_900_000_000  # protobuf's limit is 2 GiB


def run(step: Step) -> None:
    try:
        _narrow(step)
    except ir.serde.SerdeError as error:  # weights are narrowed as they are saved, and the library wraps our refusal
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, StepError):
            cause = cause.__cause__
        raise cause from None


def _narrow(step: Step) -> None:
    record_versions(step)
    narrowed = {"fp16": to_half, "int8": to_int8}[step.job.params["precision"]]
    for path in sorted(step.inputs["graphs"].glob("*.onnx")):
        model = ir.load(path)
        passes.RemoveInitializersFromInputsPass()(model)
        passes.IdentityEliminationPass()(model)  # the exporter hides equal weights behind these
        edit = Rewriter(model.graph)
        found = {node: weight for node in model.graph if (weight := weight_of(node)) is not None}
        if not found:
            raise StepError(f"{path.name} has no weights that can be narrowed.\nChoose fp32.")
        for node, weight in found.items():
            edit.place = node
            edit.replace(node, narrowed(edit, node, weight))
        passes.RemoveUnusedNodesPass()(model)
        size = sum(value.const_value.nbytes for value in model.graph.initializers.values())
        if size > _LARGEST_SINGLE_FILE:
            ir.save(model, step.job.out / path.name, external_data=f"{path.name}_data")
        else:
            ir.external_data.load_to_model(model)
            ir.save(model, step.job.out / path.name)
        step.job.result = {"opset": edit.opset}
