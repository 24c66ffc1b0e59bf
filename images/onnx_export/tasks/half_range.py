"""Whether the activations of an fp16 graph fit.

onnxruntime computes float16 products in float32 on a CPU, and so passes graphs that give NaN on a GPU. The same
products are therefore watched in PyTorch.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from harness.verdict import Verdict

_PRODUCTS = ("Linear", "Conv1D", "Conv1d", "Conv2d")
_LARGEST = torch.finfo(torch.float16).max


def check_half_range(verdict: Verdict, model: Any, inputs: dict[str, Any]) -> None:
    peaks = {"": 0.0}

    def watch(name: str, _module: Any, given: Any, output: Any) -> None:
        peaks[name] = max(peaks.get(name, 0), float(given[0].abs().max()), float(output.abs().max()))

    hooks = [
        module.register_forward_hook(partial(watch, name))
        for name, module in model.named_modules()
        if type(module).__name__.endswith(_PRODUCTS) and not name.endswith(".wo")  # half.py keeps that in float32
    ]
    model(**inputs)
    for hook in hooks:
        hook.remove()
    name = max(peaks, key=peaks.__getitem__)
    detail = f"the largest is {peaks[name]:.0f}, in {name}; float16 holds {_LARGEST:.0f}"
    verdict.check("activations", peaks[name] <= _LARGEST, detail)
