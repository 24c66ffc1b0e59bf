"""Facts about a source's weight files, read without loading them."""

from __future__ import annotations

import json
from collections import Counter
from functools import reduce
from operator import mul
from pathlib import Path
from typing import Any

from .step import StepError

_TORCH_NAMES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64"}
# Routers and the like are often float32 in a 16-bit model.
_NEARLY_ALL = 0.99


def safetensors_header(path: Path) -> tuple[dict[str, Any], int]:
    """Each tensor's entry, and the position from which their offsets count."""
    with path.open("rb") as file:
        entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        entries.pop("__metadata__", None)
        return entries, file.tell()


def not_finite(name: str) -> StepError:
    return StepError(f"{name} holds NaN or infinity.\nUse a checkpoint from before the training diverged.")


def stored_dtype(source: Path) -> str:
    """The dtype of the model's matrices, or float32 for a real mix. The config's word is often wrong."""
    counts: Counter[str] = Counter()
    for file in source.glob("*.safetensors"):
        for tensor in safetensors_header(file)[0].values():
            if isinstance(tensor.get("shape"), list) and len(tensor["shape"]) in (2, 3):
                counts[_TORCH_NAMES.get(tensor["dtype"], tensor["dtype"])] += reduce(mul, tensor["shape"])
    for file in source.glob("*.bin"):
        import torch

        for tensor in torch.load(file, map_location="meta", weights_only=True).values():
            if tensor.ndim in (2, 3):
                counts[str(tensor.dtype).split(".")[-1]] += tensor.numel()
    floats = {name: count for name, count in counts.items() if name in _TORCH_NAMES.values()}
    for half in ("bfloat16", "float16"):
        if floats.get(half, 0) >= _NEARLY_ALL * sum(floats.values()):
            return half
    return "float32"
