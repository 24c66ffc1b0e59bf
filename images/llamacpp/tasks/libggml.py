"""ggml's own quantizer through ctypes: the reference for the kernels, and the path for types they lack."""

import ctypes

import numpy as np
from numpy.typing import NDArray


class _InitParameters(ctypes.Structure):
    _fields_ = (("mem_size", ctypes.c_size_t), ("mem_buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


_TYPE, _COUNT, _POINTER = ctypes.c_int, ctypes.c_int64, ctypes.c_void_p
_PROTOTYPES: dict[str, tuple[type | None, list[type]]] = {
    "ggml_init": (_POINTER, [_InitParameters]),
    "ggml_free": (None, [_POINTER]),
    "ggml_blck_size": (_COUNT, [_TYPE]),
    "ggml_row_size": (ctypes.c_size_t, [_TYPE, _COUNT]),
    "ggml_quantize_requires_imatrix": (ctypes.c_bool, [_TYPE]),
    "ggml_quantize_chunk": (ctypes.c_size_t, [_TYPE, _POINTER, _POINTER, _COUNT, _COUNT, _COUNT, _POINTER]),
}


class Ggml:
    """A loaded libggml-base. Calls release the GIL and may come from several threads at once."""

    def __init__(self, library: str) -> None:
        self._library = ctypes.CDLL(library)
        for name, (result, arguments) in _PROTOTYPES.items():
            function = getattr(self._library, name)
            function.restype, function.argtypes = result, arguments
        # Older builds fill their fp16 table when the first context is made, and quantize wrongly without it.
        self._library.ggml_free(self._library.ggml_init(_InitParameters(0, None, True)))

    def requires_importance(self, type_id: int) -> bool:
        return bool(self._library.ggml_quantize_requires_imatrix(type_id))

    def quantize(
        self, type_id: int, rows: NDArray[np.float32], importance: NDArray[np.float32] | None
    ) -> NDArray[np.uint8]:
        """Quantize float32[n, k] to uint8[n, row_bytes]. `type_id` must be a type that this build can write."""
        # ggml aborts the process, or reads out of bounds, on each of the mistakes refused here.
        rows = np.ascontiguousarray(rows, dtype=np.float32)
        count, width = rows.shape
        block = self._library.ggml_blck_size(type_id)
        if block == 0 or width == 0 or width % block:
            raise ValueError(f"ggml type {type_id} cannot hold rows of {width} weights")
        if importance is not None:
            importance = np.ascontiguousarray(importance, dtype=np.float32)
            if importance.shape != (width,):
                raise ValueError(f"importance of shape {importance.shape} does not fit rows of {width} weights")
        elif self.requires_importance(type_id):
            raise ValueError(f"ggml type {type_id} needs an importance matrix")
        packed = np.zeros((count, self._library.ggml_row_size(type_id, width)), dtype=np.uint8)
        # The call builds the IQ types' grids on first use, under ggml's own lock.
        self._library.ggml_quantize_chunk(
            type_id,
            rows.ctypes.data,
            packed.ctypes.data,
            0,
            count,
            width,
            None if importance is None else importance.ctypes.data,
        )
        return packed
