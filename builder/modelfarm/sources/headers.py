"""The names, types and shapes in a file of weights. A pickle is never unpickled: only its two ends are looked at."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass

from .findings import Finding, RefusedError
from .listing import Listing
from .texts import lfs_pointer

_FIRST_READ = 1 << 17
_LARGEST_HEADER = 100_000_000  # the safetensors format's own limit
_ITEM_BYTES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2}
_ZIP_START, _ZIP_END, _ZIP_TAIL = b"PK\x03\x04", b"PK\x05\x06", 1 << 10
_AGAIN = "Copy or download it again."


@dataclass(frozen=True)
class Tensor:
    dtype: str = ""
    shape: tuple[int, ...] | None = None  # unknown inside a pickle


Tensors = dict[str, Tensor]


def read_tensors(listing: Listing, name: str) -> Tensors | None:
    """None for a pickle."""
    size, is_pickle = listing.sizes[name], not name.endswith(".safetensors")
    if is_pickle and "hub" in listing.origin:
        return None
    start = listing.part(name, 0, _FIRST_READ)
    if pointer := lfs_pointer(name, start, size):
        raise RefusedError(pointer)
    if is_pickle:
        tail = listing.part(name, max(0, size - _ZIP_TAIL), _ZIP_TAIL)
        if not size or (start.startswith(_ZIP_START) and _ZIP_END not in tail):
            raise RefusedError(Finding(f"{name} is cut short at {size} bytes", _AGAIN))
        return None
    end = 8 + int.from_bytes(start[:8], "little")
    unreadable = RefusedError(Finding(f"{name} has no readable safetensors header", _AGAIN))
    if end > _LARGEST_HEADER or start[8:9] != b"{":
        raise unreadable
    if end > size:
        raise RefusedError(Finding(f"{name} has {size} bytes, but its header alone promises {end}", _AGAIN))
    if end > len(start):
        start += listing.part(name, len(start), end - len(start))
    try:
        entries = {key: entry for key, entry in json.loads(start[8:end]).items() if key != "__metadata__"}
        tensors = {key: Tensor(str(e["dtype"]), tuple(map(int, e["shape"]))) for key, e in entries.items()}
        promised = end + max((entry["data_offsets"][1] for entry in entries.values()), default=0)
        for key, entry in entries.items():
            first, last = entry["data_offsets"]
            if (item := _ITEM_BYTES.get(entry["dtype"])) and last - first != item * math.prod(entry["shape"]):
                raise RefusedError(Finding(f"{name} gives {key} a size that its shape does not have", _AGAIN))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise unreadable from None
    if size != promised:
        raise RefusedError(Finding(f"{name} has {size} bytes, but its header promises {promised}", _AGAIN))
    return tensors
