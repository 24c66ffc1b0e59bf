"""Read and write GGUF headers. Metadata stays as raw bytes: gguf-py takes seconds to decode a vocabulary."""

from __future__ import annotations

import math
import mmap
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from harness.step import StepError

MAGIC = b"GGUF\x03\x00\x00\x00"
ALIGNMENT = 32
_STRING, _ARRAY = 8, 9
_SCALAR_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_u32, _u64 = struct.Struct("<I").unpack_from, struct.Struct("<Q").unpack_from


def padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: tuple[int, ...]  # the row length first, as ggml orders them
    type: GGMLQuantizationType

    @property
    def rows(self) -> int:
        return math.prod(self.dims[1:])

    @property
    def rows_per_matrix(self) -> int:
        return math.prod(self.dims[1:2])

    @property
    def row_bytes(self) -> int:
        block_weights, block_bytes = GGML_QUANT_SIZES[self.type]
        return int(self.dims[0] // block_weights * block_bytes)

    @property
    def size(self) -> int:
        return self.rows * self.row_bytes

    @property
    def weights(self) -> int:
        return math.prod(self.dims)


@dataclass(frozen=True)
class Header:
    metadata: dict[str, bytes]  # each value begins with its type
    tensors: dict[str, Tensor]
    offsets: dict[str, int]  # from the start of the file

    def count(self, key: str) -> int:
        """The length of an array."""
        return int(_u64(self.metadata[key], 8)[0])


def _string_end(data: mmap.mmap, at: int) -> int:
    return at + 8 + int(_u64(data, at)[0])


def _value_end(data: mmap.mmap, at: int, kind: int, count: int = 1) -> int:
    if kind in _SCALAR_BYTES:
        return at + count * _SCALAR_BYTES[kind]
    if kind == _STRING:
        for _ in range(count):
            at += 8 + _u64(data, at)[0]
        return at
    for _ in range(count):
        at = _value_end(data, at + 12, _u32(data, at)[0], _u64(data, at + 4)[0])
    return at


def is_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read_header(path: Path) -> Header:
    if not is_gguf(path):
        raise StepError(f"{path.name} is not a little-endian GGUF file of version 3.")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        tensor_count, key_count = struct.unpack_from("<QQ", data, 8)
        at, metadata, tensors, offsets = 24, {}, {}, {}
        for _ in range(key_count):
            value = _string_end(data, at)
            end = _value_end(data, value + 4, _u32(data, value)[0])
            metadata[data[at + 8 : value].decode()] = data[value:end]
            at = end
        for _ in range(tensor_count):
            end = _string_end(data, at)
            name, rank = data[at + 8 : end].decode(), _u32(data, end)[0]
            *dims, kind, offsets[name] = struct.unpack_from(f"<{rank}QIQ", data, end + 4)
            tensors[name] = Tensor(name, tuple(dims), GGMLQuantizationType(kind))
            at = end + 4 + 8 * rank + 12
    start = at + len(padding(at))
    return Header(metadata, tensors, {name: start + offset for name, offset in offsets.items()})


def string_bytes(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def header_bytes(metadata: dict[str, bytes], tensors: Iterable[Tensor]) -> bytes:
    """The header of a file in which the tensors follow in this order, each padded."""
    entries, offset = [], 0
    for tensor in tensors:
        rank = len(tensor.dims)
        entries.append(string_bytes(tensor.name) + struct.pack(f"<I{rank}QIQ", rank, *tensor.dims, tensor.type, offset))
        offset += tensor.size + len(padding(tensor.size))
    counts = struct.pack("<QQ", len(entries), len(metadata))
    header = b"".join([MAGIC, counts, *(string_bytes(key) + value for key, value in metadata.items()), *entries])
    return header + padding(len(header))
