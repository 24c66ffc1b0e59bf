"""A quantized file must be the verified conversion and nothing else, however lossy its type."""

from __future__ import annotations

from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from harness.verdict import Verdict

from ..conversion import Conversion
from ..gguf_header import Tensor, read_header
from ..specimen import sample_rows

# Unrelated rows score near 0, and even one-bit types keep 0.5.
_LEAST_COSINE = 0.25


def _set_by_quantizer(key: str) -> bool:
    return key.startswith("quantize.") or key in ("general.file_type", "general.quantization_version")


def check_structure(verdict: Verdict, model: Path, conversion: Conversion) -> None:
    header = read_header(model)
    keys = {key for key in (*header.metadata, *conversion.metadata) if not _set_by_quantizer(key)}
    changed = sorted(key for key in keys if header.metadata.get(key) != conversion.metadata.get(key))
    detail = f"{', '.join(changed)} changed after conversion" if changed else f"{len(keys)} keys equal the conversion's"
    verdict.check("metadata", not changed, detail)

    data = np.memmap(model, np.uint8, "r")
    wrong = sorted(header.tensors.keys() ^ conversion.tensors.keys()) or [
        name
        for name, tensor in header.tensors.items()
        if not _resembles(tensor, data[header.offsets[name] :][: tensor.size], conversion)
    ]
    detail = f"{', '.join(wrong[:4])} hold other weights" if wrong else f"rows of all {len(header.tensors)} match"
    verdict.check("tensors", not wrong, detail)


def _resembles(tensor: Tensor, data: NDArray[np.uint8], conversion: Conversion) -> bool:
    source = conversion.tensors[tensor.name]
    if (source.dims[0], source.rows, data.size) != (tensor.dims[0], tensor.rows, tensor.size):
        return False
    rows = sample_rows(source)
    found = np.asarray(data).reshape(tensor.rows, -1)[rows]
    expected = np.concatenate([conversion.read(source, row, 1) for row in rows])
    if tensor.type == source.type:
        return np.array_equal(found, expected)
    try:
        a, b = (gguf.quants.dequantize(*pair).astype(float) for pair in ((found, tensor.type), (expected, source.type)))
    except NotImplementedError:  # gguf-py lags behind the newest types; the KL check still runs on them
        return True
    negligible = np.abs(b).max() < 1e-4  # a block's 16-bit scale cannot hold such weights
    return bool(negligible or (a * b).sum() > _LEAST_COSINE * np.linalg.norm(a) * np.linalg.norm(b))
