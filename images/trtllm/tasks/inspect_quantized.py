"""Check a quantized Hugging Face checkpoint from its files, and say how it is served."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from harness.step import Step

from .validation import Json, differences, quantization_faults, read_config, read_tensors, refuse

_PROJECTION = re.compile(r"model\.layers\.\d+\.\w+\.\w+_proj(?=\.weight$)")


def _faults(tensors: Json, matrices: list[str], expected: Json) -> Iterator[str]:
    wanted = {"dtype": "F8_E4M3" if expected["bits"] == 8 else "U8"}
    scales = ("weight_scale", "input_scale") if expected["bits"] == 8 else ("weight_scale",)
    for name in matrices:
        yield from (f"{name}.weight: {fault}" for fault in differences(tensors[f"{name}.weight"], wanted))
        yield from (f"{name}.{scale} is missing" for scale in scales if f"{name}.{scale}" not in tensors)
    held = sum(math.prod(tensors[f"{name}.weight"]["shape"]) for name in matrices) * 8 // expected["bits"]
    if held != (weights := sum(map(math.prod, expected["matrices"].values())) * expected["layers"]):
        yield f"its layers hold {held} weights, not {weights}"


def run(step: Step) -> None:
    expected, serving = step.job.params["expected"], step.job.params["serving"]
    folder = step.inputs["checkpoint"] / serving["folder"]
    quantization = read_config(folder / "hf_quant_config.json").get("quantization", {})
    refuse("checkpoint", quantization_faults(quantization, expected))
    tensors = {name: tensor for path in folder.glob("*.safetensors") for name, tensor in read_tensors(path).items()}
    matrices = [found.group() for name in tensors if (found := _PROJECTION.match(name))]
    refuse("checkpoint", _faults(tensors, matrices, expected))
    step.job.result = {"quantization": quantization, "serving": serving}
