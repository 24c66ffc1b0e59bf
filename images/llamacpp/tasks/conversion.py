"""A converted model that is never written out whole: a GGUF header, and where each tensor's bytes lie.

Most lie in the source's own files. Those that the converter had to compute lie in one file beside the header.
"""

from __future__ import annotations

import json
import os
import re
import resource
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.step import Step, StepError

from .gguf_header import Tensor, header_bytes, padding, read_header

HEADER = "header.gguf"
BARE_HEADER = "bare.gguf"  # without what only describes the model
SOURCE_NAMES = "names.json"
EXTENTS = "extents.npy"
FILES = "files.json"
COMPUTED = "computed.tensors"
# An address is a file's number and a byte offset in one integer.
OFFSET_BITS = 48
_COPY_BYTES = 1 << 22
_DESCRIPTIVE = re.compile(
    r"general\.(?!architecture|type|file_type|quantization_version|alignment).*"
    r"|tokenizer\.chat_template.*|tokenizer\.ggml\.(eos|eot|eom|padding|mask)_token_id"
)


def write_bare_header(folder: Path) -> None:
    header = read_header(folder / HEADER)
    metadata = {key: value for key, value in header.metadata.items() if not _DESCRIPTIVE.fullmatch(key)}
    (folder / BARE_HEADER).write_bytes(header_bytes(metadata, header.tensors.values()))


class Conversion:
    def __init__(self, header_file: Path, folder: Path, source: Path) -> None:
        header, self._folder = read_header(header_file), folder
        self.metadata, self.tensors = header.metadata, header.tensors
        self._starts = dict(
            zip(self.tensors, accumulate((t.size for t in self.tensors.values()), initial=0), strict=False)
        )
        self._addresses, sizes = np.load(folder / EXTENTS).T
        self._bounds = np.concatenate([[0], np.cumsum(sizes)])
        names = json.loads((folder / FILES).read_bytes())
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, soft + len(names)), hard))
        self._files = [os.open((folder if name == COMPUTED else source) / name, os.O_RDONLY) for name in names]

    @classmethod
    def of(cls, step: Step) -> Conversion:
        """A step that is not given the metadata does not run again when that changes."""
        folder = step.inputs["conversion"]
        header = step.inputs["metadata"] / HEADER if "metadata" in step.inputs else folder / BARE_HEADER
        return cls(header, folder, step.inputs["source"])

    def describe(self, tensor: Tensor) -> str:
        origin = json.loads((self._folder / SOURCE_NAMES).read_bytes()).get(tensor.name)
        return f"{origin} ({tensor.name})" if origin else tensor.name

    def read(self, tensor: Tensor, first_row: int, rows: int) -> NDArray[np.uint8]:
        data = np.empty((rows, tensor.row_bytes), np.uint8)
        unfilled = data.reshape(-1).data
        position = self._starts[tensor.name] + first_row * tensor.row_bytes
        index = int(self._bounds.searchsorted(position, "right")) - 1
        while len(unfilled):
            file, offset = divmod(int(self._addresses[index] + position - self._bounds[index]), 1 << OFFSET_BITS)
            left = int(self._bounds[index + 1]) - position
            count = os.preadv(self._files[file], [unfilled[:left]], offset)
            if not count:
                raise StepError(f"a weight file ends inside {tensor.name}.\nDownload or copy the model again.")
            unfilled, position, index = unfilled[count:], position + count, index + (count == left)
        return data

    def assemble(self, path: Path) -> Path:
        """Write the whole file, for programs that must load it."""
        with path.open("wb") as file:
            file.write(header_bytes(self.metadata, self.tensors.values()))
            for tensor in self.tensors.values():
                stride = max(1, _COPY_BYTES // tensor.row_bytes)
                for row in range(0, tensor.rows, stride):
                    file.write(self.read(tensor, row, min(stride, tensor.rows - row)).data)
                file.write(padding(tensor.size))
        return path
