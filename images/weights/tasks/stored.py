"""A source's tensors, each read a slab at a time."""

from __future__ import annotations

import json
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import torch

from harness.step import StepError

DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
_SLAB = 1 << 19  # weights: what is read, cast, checked and hashed stays in the processor's cache
_HEAD = re.compile(r"(lm_head|embed_out|embed_tokens|decoder)\.weight$")


@dataclass(frozen=True)
class Stored:
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    slabs: Callable[[], Iterator[torch.Tensor]]  # flat, and valid until the next is asked for

    @property
    def count(self) -> int:
        return math.prod(self.shape)


def _read(path: Path, offset: int, dtype: torch.dtype, count: int) -> Iterator[torch.Tensor]:
    buffer = torch.empty(min(count, _SLAB), dtype=dtype)
    with path.open("rb", buffering=0) as file:
        file.seek(offset)
        for done in range(0, count, _SLAB):
            slab = buffer[: count - done]
            if file.readinto(slab.view(torch.uint8).numpy()) != slab.nbytes:
                raise StepError(f"{path.name} ends inside a tensor.\nCopy or download it again.")
            yield slab


def _in_safetensors(path: Path) -> Iterator[Stored]:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] not in DTYPES:
            raise StepError(f"{name} is stored as {entry['dtype']}.\nConvert the model that it was quantized from.")
        dtype, shape = DTYPES[entry["dtype"]], tuple(entry["shape"])
        yield Stored(
            name, dtype, shape, partial(_read, path, start + entry["data_offsets"][0], dtype, math.prod(shape))
        )


@lru_cache(maxsize=1)
def _unpickled(path: Path) -> dict[str, torch.Tensor]:
    """A file from before torch 1.6 cannot be mapped, so only one is kept."""
    return dict(torch.load(path, map_location="cpu", mmap=zipfile.is_zipfile(path), weights_only=True))


def _split(path: Path, name: str) -> Iterator[torch.Tensor]:
    yield from _unpickled(path)[name].detach().reshape(-1).split(_SLAB)


def _in_pickle(path: Path, ties: bool) -> Iterator[Stored]:
    seen = set()
    for name, tensor in _unpickled(path).items():
        place = (tensor.data_ptr(), tensor.shape)
        if not (ties and place in seen and _HEAD.search(name)):  # transformers ties a head again when it loads
            yield Stored(name, tensor.dtype, tuple(tensor.shape), partial(_split, path, name))
        seen.add(place)


def _is_attention_mask(tensor: Stored) -> bool:
    """Older GPT checkpoints hold their causal masks, which nothing reads now, and whose -1e9 overflows float16."""
    return tensor.name.endswith(".masked_bias") or (tensor.name.endswith(".bias") and len(tensor.shape) == 4)


def stored_tensors(source: Path, ties: bool) -> list[Stored]:
    found = [tensor for path in sorted(source.glob("*.safetensors")) for tensor in _in_safetensors(path)]
    found += [tensor for path in sorted(source.glob("*.bin")) for tensor in _in_pickle(path, ties)]
    return list({tensor.name: tensor for tensor in found if not _is_attention_mask(tensor)}.values())
