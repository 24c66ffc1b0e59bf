"""Read each graph's inputs, and give their named axes sizes. It runs in the ONNX toolchain, which can read graphs."""

from __future__ import annotations

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx

from harness.step import Step, StepError

# The exporter's other names for the axes that a matrix sizes.
_ALIASES = {
    "encoder_sequence_length": "sequence_length",
    "encoder_sequence_length_out": "sequence_length",
    "past_decoder_sequence_length": "decoder_sequence_length",
}


def _sizes_of_pictures(source: Path, config: dict[str, Any]) -> dict[str, list[int]]:
    from reference.tasks.cases import image_size  # it imports torch, which text models can spare

    sizes = (config["num_channels"], *image_size(SimpleNamespace(**config), source))
    return {axis: [size] * 3 for axis, size in zip(("num_channels", "height", "width"), sizes)}


def _three_sizes(tensor: str, dimension: Any, sizes: dict[str, list[int]]) -> list[int]:
    """A dimension is a number, an axis, or a sum of axes and numbers."""
    terms = []
    for term in map(str.strip, (dimension.dim_param or str(dimension.dim_value)).split("+")):
        found = [int(term)] * 3 if term.isdecimal() else sizes.get(_ALIASES.get(term, term))
        if not found:
            raise StepError(
                f"the graph's input {tensor} has an axis `{term}` of unknown size.\nChoose the onnx format."
            )
        terms.append(found)
    return [sum(column) for column in zip(*terms)]


def _profile(path: Path, sizes: dict[str, list[int]], lacking: list[str]) -> dict[str, Any]:
    graph = onnx.load(path, load_external_data=False).graph
    unread = sorted({node.op_type for node in graph.node} & set(lacking))
    if unread:
        raise StepError(f"{path.name} uses {', '.join(unread)}, which this TensorRT lacks.\nChoose a later toolchain.")
    weights, inputs = {weight.name for weight in graph.initializer}, {}
    for tensor in (tensor for tensor in graph.input if tensor.name not in weights):
        own = sizes
        if "with_past" in path.name and tensor.name == "input_ids":
            own = {**sizes, "decoder_sequence_length": [1] * 3}
        columns = [_three_sizes(tensor.name, dimension, own) for dimension in tensor.type.tensor_type.shape.dim]
        inputs[tensor.name] = [[column[index] for column in columns] for index in range(3)]
    return {"inputs": inputs, "outputs": [tensor.name for tensor in graph.output]}


def run(step: Step) -> None:
    params, source = step.job.params, step.inputs["source"]
    step.versions["onnx"], sizes = onnx.__version__, params["sizes"]
    if "sequence_length" not in sizes:
        sizes = {**_sizes_of_pictures(source, json.loads((source / "config.json").read_bytes())), **sizes}
    graphs = sorted(step.inputs["graph"].glob("*.onnx"))
    profiles = {path.name: _profile(path, sizes, params["lacks_operators"]) for path in graphs}
    (step.job.out / "profiles.json").write_text(json.dumps(profiles))
    (step.job.out / "sizes.json").write_text(json.dumps(sizes, sort_keys=True))
