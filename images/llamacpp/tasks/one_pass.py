"""Write many GGUF files in one pass: each row is read once, and encoded once for each type that some file wants."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import gguf
import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from harness.output_file import OutputFile
from harness.step import Job, Step

from . import kernels
from .conversion import Conversion
from .encoder import Encoder, widen
from .finite import LARGEST_FLOAT16, overflow, require_finite
from .gguf_header import Tensor, header_bytes, padding
from .importance import Importance
from .specimen import Layout

MODEL_FILE = "model.gguf"
_CHUNK_WEIGHTS = 1 << 19
_CHUNKS_PER_THREAD = 4


@dataclass(frozen=True)
class _Chunk:
    tensor: Tensor
    first_row: int
    rows: int
    importance: NDArray[np.float32] | None


@dataclass
class _Output:
    job: Job
    layout: Layout
    file: OutputFile


_Encoded = dict[GGMLQuantizationType, NDArray[np.uint8]]


def finite_peak(conversion: Conversion, tensor: Tensor, rows: NDArray[np.float32]) -> float:
    return require_finite(conversion, tensor, float(kernels.largest_magnitude(rows)))


def _overflowed(data: NDArray[np.uint8], kind: GGMLQuantizationType) -> bool:
    try:
        with np.errstate(all="ignore"):
            return not np.isfinite(gguf.quants.dequantize(data, kind)).all()
    except NotImplementedError:
        return True


class OnePass:
    def __init__(self, step: Step, conversion: Conversion, importance: Importance, encoder: Encoder) -> None:
        self._step, self._conversion, self._importance, self._encoder = step, conversion, importance, encoder
        self._outputs: list[_Output] = []

    def add(self, job: Job, layout: Layout) -> None:
        file = OutputFile(job.out / MODEL_FILE)
        file.write(header_bytes(layout.metadata, layout.tensors.values()))
        self._outputs.append(_Output(job, layout, file))

    def run(self) -> None:
        """While one window of chunks is written out, the next is encoded, so no thread waits and memory stays flat."""
        if not self._outputs:
            return
        chunks, done = self._chunks(), 0
        total = sum(tensor.weights for tensor in self._conversion.tensors.values())
        with ThreadPoolExecutor(self._step.threads) as pool:

            def next_window() -> list[tuple[_Chunk, Future[_Encoded]]]:
                window = islice(chunks, _CHUNKS_PER_THREAD * self._step.threads)
                return [(chunk, pool.submit(self._encode, chunk)) for chunk in window]

            writes: list[Future[None]] = []
            encoding = next_window()
            while encoding:
                window, encoding = encoding, next_window()
                encoded = [(chunk, future.result()) for chunk, future in window]
                for write in writes:
                    write.result()
                writes = [pool.submit(self._write, output, encoded) for output in self._outputs]
                done += sum(chunk.rows * chunk.tensor.dims[0] for chunk, _ in encoded)
                self._step.progress(done / total, encoded[-1][0].tensor.name)
            for write in writes:
                write.result()
        for output in self._outputs:
            output.job.digests[MODEL_FILE] = output.file.finish()

    def _chunks(self) -> Iterator[_Chunk]:
        for name in self._outputs[0].layout.tensors:
            tensor = self._conversion.tensors[name]
            importance, height = self._importance.of(tensor), tensor.rows_per_matrix
            stride = max(1, _CHUNK_WEIGHTS // tensor.dims[0])
            for matrix in range(tensor.rows // height):
                weights = None if importance is None else importance[matrix]
                for row in range(0, height, stride):
                    yield _Chunk(tensor, matrix * height + row, min(stride, height - row), weights)

    def _encode(self, chunk: _Chunk) -> _Encoded:
        tensor = chunk.tensor
        encoded = {tensor.type: self._conversion.read(tensor, chunk.first_row, chunk.rows)}
        rows = widen(encoded[tensor.type], tensor.type)
        if rows is None:
            return encoded
        peak = finite_peak(self._conversion, tensor, rows)
        for output in self._outputs:
            kind = output.layout.tensors[tensor.name].type
            if kind not in encoded:
                encoded[kind] = self._encoder.encode(kind, rows, chunk.importance)
            if peak > LARGEST_FLOAT16 and _overflowed(encoded[kind], kind):
                output.job.error = overflow(self._conversion, tensor, peak, kind.name)
        return encoded

    def _write(self, output: _Output, window: list[tuple[_Chunk, _Encoded]]) -> None:
        for chunk, encoded in window:
            tensor = output.layout.tensors[chunk.tensor.name]
            output.file.write(encoded[tensor.type].data)
            if chunk.first_row + chunk.rows == tensor.rows:
                output.file.write(padding(tensor.size))
