"""Turn rows into a ggml type by the fastest route that gives this toolchain's own bytes."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from . import kernels, tools
from .gguf_header import Tensor
from .libggml import Ggml

KERNEL, LIBRARY = "kernel", "libggml"


def widen(raw: NDArray[np.uint8], kind: GGMLQuantizationType) -> NDArray[np.float32] | None:
    """None for a tensor that is not stored as floats, which is only ever copied."""
    if kind.name == "F32":
        return raw.view(np.float32)
    widener = {"BF16": kernels.widen_bf16, "F16": kernels.widen_f16}.get(kind.name)
    return widener(raw.view(np.uint16)) if widener else None


class Encoder:
    def __init__(self) -> None:
        self.routes: dict[GGMLQuantizationType, str] = {}
        self.disagreed: set[GGMLQuantizationType] = set()

    @cached_property
    def _ggml(self) -> Ggml:
        return tools.ggml()

    def encode(
        self, kind: GGMLQuantizationType, rows: NDArray[np.float32], importance: NDArray[np.float32] | None
    ) -> NDArray[np.uint8]:
        if self.routes[kind] == KERNEL:
            return kernels.quantize(kind.name, rows, importance)
        return self._ggml.quantize(int(kind), rows, importance)

    def choose_route(self, kind: GGMLQuantizationType, samples: list[Sample]) -> bool:
        """Whether some route reproduces what llama-quantize made of every sample."""
        for route in (KERNEL, LIBRARY) if kind.name in kernels.TYPES else (LIBRARY,):
            self.routes[kind] = route
            try:
                if all(self._reproduces(kind, *sample) for sample in samples):
                    return True
            except OSError as error:  # a library that this Python cannot load
                print(f"{route}: {error}")
            self.disagreed.add(kind)
        del self.routes[kind]
        return False

    def _reproduces(
        self,
        kind: GGMLQuantizationType,
        tensor: Tensor,
        raw: NDArray[np.uint8],
        importance: NDArray[np.float32] | None,
        expected: NDArray[np.uint8],
    ) -> bool:
        rows = widen(raw, tensor.type)
        if rows is None:
            return False
        matrices = np.split(rows, tensor.rows // tensor.rows_per_matrix)
        made = [self.encode(kind, m, None if importance is None else importance[i]) for i, m in enumerate(matrices)]
        return np.array_equal(np.concatenate(made).ravel(), expected)


# A source tensor, some of its rows, their importance, and llama-quantize's bytes for them.
Sample = tuple[Tensor, NDArray[np.uint8], NDArray[np.float32] | None, NDArray[np.uint8]]
