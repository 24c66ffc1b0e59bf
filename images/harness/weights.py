"""Facts about a source's weight files, read without loading them."""

from __future__ import annotations

import json
from collections import Counter
from functools import reduce
from operator import mul
from pathlib import Path

_TORCH_NAMES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64"}
# Routers and the like are often float32 in a 16-bit model.
_NEARLY_ALL = 0.99


def stored_dtype(source: Path) -> str:
    """The dtype of the model's matrices, or float32 for a real mix. The config's word is often wrong."""
    counts: Counter[str] = Counter()
    for file in source.glob("*.safetensors"):
        with file.open("rb") as stream:
            header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        for tensor in header.values():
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
