"""A source's tensors, each read a slab at a time."""

from __future__ import annotations

import math
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from harness.step import StepError
from harness.weights import safetensors_header

from .floats import DTYPES

_SLAB = 1 << 17  # weights: what is read, cast, checked and hashed stays in the processor's cache
_TORCH_NAMES = {f"torch.{'bfloat16' if name == 'BF16' else dtype}": name for name, dtype in DTYPES.items()}
_HEAD = re.compile(r"(lm_head|embed_out|embed_tokens|decoder)\.weight$")


@dataclass(frozen=True)
class Stored:
    name: str
    dtype: str
    shape: tuple[int, ...]
    slabs: Callable[[], Iterator[Any]]  # flat, and valid until the next is asked for

    @property
    def count(self) -> int:
        return math.prod(self.shape)


def _quantized(name: str, dtype: object) -> StepError:
    return StepError(f"{name} is stored as {dtype}.\nConvert the model that it was quantized from.")


def _read(path: Path, offset: int, dtype: str, count: int) -> Iterator[Any]:
    buffer = np.empty(min(count, _SLAB), DTYPES[dtype])
    with path.open("rb", buffering=0) as file:
        file.seek(offset)
        for done in range(0, count, _SLAB):
            slab = buffer[: count - done]
            if file.readinto(slab.view(np.uint8).data) != slab.nbytes:
                raise StepError(f"{path.name} ends inside a tensor.\nCopy or download it again.")
            yield slab


def _in_safetensors(path: Path) -> Iterator[Stored]:
    header, start = safetensors_header(path)
    for name, entry in header.items():
        if entry["dtype"] not in DTYPES:
            raise _quantized(name, entry["dtype"])
        dtype, shape = entry["dtype"], tuple(entry["shape"])
        yield Stored(
            name, dtype, shape, partial(_read, path, start + entry["data_offsets"][0], dtype, math.prod(shape))
        )


@lru_cache(maxsize=1)
def _unpickled(path: Path) -> dict[str, Any]:
    """A file from before torch 1.6 cannot be mapped, so only one is kept."""
    import torch

    return dict(torch.load(path, map_location="cpu", mmap=zipfile.is_zipfile(path), weights_only=True))


def _split(path: Path, name: str, dtype: str) -> Iterator[Any]:
    import torch

    for slab in _unpickled(path)[name].detach().reshape(-1).split(_SLAB):
        yield slab.contiguous().view(torch.uint8).numpy().view(DTYPES[dtype])


def _in_pickle(path: Path, ties: bool) -> Iterator[Stored]:
    seen = set()
    for name, tensor in _unpickled(path).items():
        place = (tensor.data_ptr(), tensor.shape)
        if not (ties and place in seen and _HEAD.search(name)):  # transformers ties a head again when it loads
            if not (dtype := _TORCH_NAMES.get(str(tensor.dtype))):
                raise _quantized(name, tensor.dtype)
            yield Stored(name, dtype, tuple(tensor.shape), partial(_split, path, name, dtype))
        seen.add(place)


def _is_attention_mask(tensor: Stored) -> bool:
    """Older GPT checkpoints hold their causal masks, which nothing reads now, and whose -1e9 overflows float16."""
    return tensor.name.endswith(".masked_bias") or (tensor.name.endswith(".bias") and len(tensor.shape) == 4)


def stored_tensors(source: Path, ties: bool) -> list[Stored]:
    found = [tensor for path in sorted(source.glob("*.safetensors")) for tensor in _in_safetensors(path)]
    found += [tensor for path in sorted(source.glob("*.bin")) for tensor in _in_pickle(path, ties)]
    return list({tensor.name: tensor for tensor in found if not _is_attention_mask(tensor)}.values())
