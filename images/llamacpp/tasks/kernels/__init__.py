"""Vectorised quantizers that write the same bytes as ggml's `ggml_quantize_chunk`.

Each vector lane holds one block and follows ggml's scalar arithmetic step for step. The block encoders (`*_blocks`) and
their searches (`*_search`) are Python that runs once, at compile time, to emit that vector code (`vectors`, `flow`).
All functions here are thread-safe, use one thread and release the GIL.
"""

import numpy as np
from numpy.typing import NDArray

from .compiling import quantizer
from .floats import largest_magnitude, mean_squares, widen_bf16, widen_f16
from .formats import FORMATS
from .tiles import MOST_LANES

__all__ = ["TYPES", "largest_magnitude", "quantize", "widen_bf16", "widen_f16"]

TYPES = frozenset(FORMATS)

_UNUSED = np.empty(0, dtype=np.float32)


def quantize(type_name: str, rows: NDArray[np.float32], importance: NDArray[np.float32] | None) -> NDArray[np.uint8]:
    """Quantize finite float32[n, k] to uint8[n, row_bytes], with one importance for each column or with none."""
    layout = FORMATS[type_name]
    rows = np.ascontiguousarray(rows, dtype=np.float32)
    count, width = rows.shape
    blocks_per_row, left_over = divmod(width, layout.block_weights)
    if left_over or not blocks_per_row:
        raise ValueError(f"{type_name} cannot hold rows of {width} weights")
    if importance is not None and importance.shape != (width,):
        raise ValueError(f"importance of shape {importance.shape} does not fit rows of {width} weights")

    fewest_rows = -(-MOST_LANES // blocks_per_row)
    if count < fewest_rows:
        rows = np.resize(rows, (fewest_rows, width))
    columns = variances = _UNUSED
    if importance is not None and layout.uses_importance:
        # A tile's blocks run on from one row into the next, so the columns have to repeat.
        columns = np.resize(importance.astype(np.float32, copy=False), width + MOST_LANES * layout.block_weights)
        if layout.uses_row_variance:
            variances = np.repeat(mean_squares(rows), blocks_per_row)
    packed = np.empty((len(rows), blocks_per_row * layout.block_bytes), dtype=np.uint8)
    quantizer(type_name, columns is not _UNUSED)(rows.ravel(), columns, variances, packed.ravel(), blocks_per_row)
    return packed[:count]
