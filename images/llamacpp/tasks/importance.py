"""An importance matrix as llama-quantize uses it, and how much of a model it covers."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .gguf_header import Tensor, read_header

FILE = "imatrix.gguf"


class Importance:
    def __init__(self, path: Path | None) -> None:
        self._arrays: dict[str, NDArray[np.float32]] = {}
        if path:
            header, data = read_header(path), np.memmap(path, np.uint8, "r")
            for name, start in header.offsets.items():
                self._arrays[name] = np.asarray(data[start : start + header.tensors[name].size]).view(np.float32)

    def _sums_and_counts(self, tensor: Tensor) -> tuple[NDArray[np.float32], NDArray[np.float32]] | None:
        """A row of sums and a count for each matrix of the tensor."""
        sums, matrices = self._arrays.get(f"{tensor.name}.in_sum2"), tensor.rows // tensor.rows_per_matrix
        if sums is None or sums.size != matrices * tensor.dims[0]:
            return None
        counts = np.rint(self._arrays[f"{tensor.name}.counts"])
        return sums.reshape(matrices, -1), np.repeat(counts, matrices // len(counts))

    def of(self, tensor: Tensor) -> NDArray[np.float32] | None:
        """Each column's mean squared activation, for each matrix. An expert that never ran weighs all alike."""
        if (found := self._sums_and_counts(tensor)) is None:
            return None
        sums, counts = found
        return np.divide(sums, counts[:, None], out=np.ones_like(sums), where=counts[:, None] > 0)

    def coverage(self, tensors: Iterable[Tensor]) -> float:
        """The share of these tensors' weights that calibration reached."""
        reached, total = 0.0, 0
        for tensor in tensors:
            total += tensor.weights
            if found := self._sums_and_counts(tensor):
                reached += tensor.weights * float((found[1] > 0).mean())
        return reached / total if total else 1.0
