"""Find where in the source files a converted tensor's bytes already lie.

Upstream's converter builds a lazy graph for each tensor. Most graphs only widen, reshape, reorder rows or stack
experts. Replaying one on tensors that hold no data shows which pieces of which files the result consists of.
"""

from __future__ import annotations

import math
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._python_dispatch import TorchDispatchMode

from .conversion import OFFSET_BITS

# Shorter pieces, as in a transposition, are faster to copy once than to gather at every read.
_SHORTEST_RUN = 32
_aten = torch.ops.aten
DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}


class _ComputedError(Exception):
    """The tensor is more than a rearrangement of source bytes."""


@dataclass(frozen=True)
class _Runs:
    """Elements in order, as runs of one length."""

    addresses: NDArray[np.int64]
    length: int

    def split(self, length: int, item_bytes: int) -> NDArray[np.int64]:
        return (self.addresses[:, None] + np.arange(0, self.length, length) * item_bytes).ravel()


class SourceFiles:
    """Numbers the files that extents point into, and knows where torch has mapped each pickled one."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._mappings: list[tuple[int, int, int]] = []

    def address(self, name: str, offset: int) -> int:
        if name not in self.names:
            self.names.append(name)
        return self.names.index(name) << OFFSET_BITS | offset

    def note_mapping(self, path: Path, tensors: dict[str, torch.Tensor]) -> None:
        """The lowest storage in memory is the archive's first record, which gives the start of the mapping."""
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            records = [entry for entry in archive.infolist() if "/data/" in entry.filename]
            storages = {tensor.untyped_storage().data_ptr() for tensor in tensors.values()}
            if len(records) != len(storages):
                return
            file.seek(min(record.header_offset for record in records) + 26)
            name_bytes, extra_bytes = (int.from_bytes(file.read(2), "little") for _ in range(2))
            start = min(storages) - (file.tell() + name_bytes + extra_bytes)
        self._mappings.append((start, start + path.stat().st_size, self.address(path.name, 0)))

    def address_of_mapped(self, pointer: int) -> int:
        for start, end, address in self._mappings:
            if start <= pointer < end:
                return address + pointer - start
        raise _ComputedError


class _Replay(TorchDispatchMode):
    def __init__(self, files: SourceFiles, dtype: torch.dtype) -> None:
        super().__init__()
        self._files, self._dtype = files, dtype
        self._contents: dict[int, tuple[torch.Tensor, _Runs]] = {}

    def _holding(self, tensor: torch.Tensor, runs: _Runs) -> torch.Tensor:
        self._contents[tensor.untyped_storage()._cdata] = (tensor, runs)
        return tensor

    def runs(self, view: torch.Tensor) -> _Runs:
        if view.untyped_storage()._cdata not in self._contents or not view.numel():
            raise _ComputedError
        stored = self._contents[view.untyped_storage()._cdata][1]
        axes = [(size, stride) for size, stride in zip(view.shape, view.stride(), strict=True) if size > 1]
        span = 1
        while axes and axes[-1][1] == span:
            span *= axes.pop()[0]
        if axes and span < _SHORTEST_RUN:
            raise _ComputedError
        starts = np.array([view.storage_offset()])
        for size, stride in axes:
            starts = (starts[:, None] + np.arange(size) * stride).ravel()
        length = span if len(stored.addresses) == 1 else math.gcd(span, stored.length, int(np.gcd.reduce(starts)))
        run, within = np.divmod(_Runs(starts, span).split(length, 1), stored.length)
        return _Runs(stored.addresses[run] + within * self._dtype.itemsize, length)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view or op is _aten._unsafe_view.default:
            result = op(*args, **kwargs)
            if isinstance(result, torch.Tensor) and result.dtype != args[0].dtype:
                raise _ComputedError
            return result
        if op is _aten.clone.default or (op is _aten._to_copy.default and kwargs.get("dtype") == torch.float32):
            parts, shape = [args[0]], args[0].shape
        elif op is _aten.cat.default and args[1:] in ((), (0,)):
            parts, shape = args[0], (sum(part.shape[0] for part in args[0]), *args[0][0].shape[1:])
        elif op is _aten.stack.default and args[1:] in ((), (0,)):
            parts, shape = args[0], (len(args[0]), *args[0][0].shape)
        else:
            raise _ComputedError
        pieces = [self.runs(part) for part in parts]
        length = math.gcd(*(piece.length for piece in pieces))
        addresses = np.concatenate([piece.split(length, self._dtype.itemsize) for piece in pieces])
        result = torch.empty(shape, dtype=kwargs.get("dtype") or parts[0].dtype, device="meta")
        return self._holding(result, _Runs(addresses, length))

    def _leaf(self, shape: Any, dtype: torch.dtype | None, address: int) -> torch.Tensor:
        if dtype != self._dtype:
            raise _ComputedError
        return self._holding(
            torch.empty(shape, dtype=dtype, device="meta"), _Runs(np.array([address]), math.prod(shape))
        )

    def evaluate(self, node: Any) -> Any:
        if isinstance(node, (list, tuple)):
            return type(node)(self.evaluate(item) for item in node)
        if isinstance(node, gguf.LazyBase) and node._data is not None:
            return self.evaluate(node._data)
        if isinstance(node, torch.Tensor):
            if not node.is_contiguous():
                raise _ComputedError
            return self._leaf(node.shape, node.dtype, self._files.address_of_mapped(node.data_ptr()))
        if not isinstance(node, gguf.LazyBase):
            return node
        if node._args and type(node._args[0]).__name__ == "LocalTensor":
            local = node._args[0]
            address = self._files.address(Path(local.data_range.filename).name, local.data_range.offset)
            return self._leaf(local.shape, DTYPES.get(local.dtype), address)
        args = self.evaluate(node._args)
        with self:
            return node._func(*args, **node._kwargs)


def find_extents(lazy: Any, dtype: torch.dtype, files: SourceFiles) -> NDArray[np.int64] | None:
    """Rows of (address, byte count) that make up the tensor in `dtype`, or None if it has to be computed."""
    replay = _Replay(files, dtype)
    try:
        with torch.inference_mode(False):  # which would hide the views and copies inside `reshape` and `to`
            runs = replay.runs(replay.evaluate(lazy))
    except (_ComputedError, RuntimeError, TypeError, AttributeError):  # whatever else it does, evaluating it is right
        return None
    run_bytes = runs.length * dtype.itemsize
    firsts = np.flatnonzero(np.diff(runs.addresses, prepend=-1 - run_bytes) != run_bytes)
    return np.stack([runs.addresses[firsts], np.diff(firsts, append=len(runs.addresses)) * run_bytes], axis=1)
