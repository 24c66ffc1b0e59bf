"""Ask the toolchain's own llama-quantize what a file should hold, at a thousandth of the cost.

A specimen is the model with every matrix cut to a few rows. Quantizing it gives the real metadata, tensor order and
types, and the right bytes for those rows.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.step import Step

from . import tools
from .conversion import Conversion
from .gguf_header import Tensor, header_bytes, padding, read_header

ROWS_PER_MATRIX = 4
_DRY_RUN_LINE = re.compile(r"\] (\S+) +- \[.*?type = +(\w+), size.*?(?:\((\w+)\))?$", re.MULTILINE)


def sample_rows(tensor: Tensor) -> list[int]:
    """Evenly spread rows of each matrix, the first and last among them."""
    height = tensor.rows_per_matrix
    within = np.linspace(0, height - 1, min(height, ROWS_PER_MATRIX)).astype(int).tolist()
    return [start + row for start in range(0, tensor.rows, height) for row in within]


def _with_height(tensor: Tensor, height: int) -> Tensor:
    return replace(tensor, dims=(tensor.dims[0], height, *tensor.dims[2:])[: len(tensor.dims)])


@dataclass(frozen=True)
class Layout:
    """What llama-quantize writes for one type."""

    metadata: dict[str, bytes]
    tensors: dict[str, Tensor]
    samples: dict[str, NDArray[np.uint8]]


class Specimen:
    def __init__(self, step: Step, conversion: Conversion, options: list[str]) -> None:
        self._step, self._conversion, self._options = step, conversion, options
        tensors = conversion.tensors.values()
        self.samples = {t.name: np.concatenate([conversion.read(t, row, 1) for row in sample_rows(t)]) for t in tensors}
        with open("specimen.gguf", "wb") as file:
            cut = [_with_height(tensor, min(tensor.rows_per_matrix, ROWS_PER_MATRIX)) for tensor in tensors]
            file.write(header_bytes(conversion.metadata, cut))
            for rows in self.samples.values():
                file.write(rows.tobytes() + padding(rows.size))
        with open("hollow.gguf", "wb") as file:
            file.write(header_bytes(conversion.metadata, tensors))
            file.truncate(file.tell() + sum(tensor.size + len(padding(tensor.size)) for tensor in tensors))
        self._can_dry_run = "--dry-run" in tools.quantize_help()

    def layout(self, precision: str) -> Layout | None:
        """None if this version's choice of types depends on a tensor's height, which a specimen does not keep."""
        path = Path(f"specimen-{precision}.gguf")
        self._step.run("llama-quantize", *self._options, "specimen.gguf", path, precision, 1, quiet=True)
        header, data = read_header(path), np.memmap(path, np.uint8, "r")
        if self._can_dry_run:
            plan = self._step.run("llama-quantize", *self._options, "--dry-run", "hollow.gguf", precision, quiet=True)
            planned = {name: (new or old).upper() for name, old, new in _DRY_RUN_LINE.findall(plan)}
            if planned != {name: tensor.type.name for name, tensor in header.tensors.items()}:
                return None
        source = self._conversion.tensors
        return Layout(
            header.metadata,
            {name: _with_height(tensor, source[name].rows_per_matrix) for name, tensor in header.tensors.items()},
            {name: data[start : start + header.tensors[name].size] for name, start in header.offsets.items()},
        )
