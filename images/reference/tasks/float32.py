"""Run a 16-bit model in float32 while its weights stay in their mapped files, so that it may exceed memory."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

_HALF = (torch.float16, torch.bfloat16)
_SLAB_WEIGHTS = 1 << 21
_aten = torch.ops.aten


def _widen(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.float() if value.dtype in _HALF else value
    return torch.float32 if isinstance(value, torch.dtype) and value in _HALF else value


def _product(activations: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Widens a slab of columns at a time: a whole output head can take gigabytes."""
    activations = activations.float()
    result = torch.empty(activations.shape[0], weight.shape[1], dtype=torch.float32)
    width = max(1, _SLAB_WEIGHTS // weight.shape[0])
    for start in range(0, weight.shape[1], width):
        result[:, start : start + width] = activations @ weight[:, start : start + width].float()
    return result


class InFloat32(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view or op._schema.is_mutable:
            return op(*args, **kwargs)
        if op in (_aten.embedding.default, _aten.index.Tensor, _aten.index_select.default):
            return _widen(op(*args, **kwargs))
        if op is _aten.mm.default and args[1].dtype in _HALF:
            return _product(*args)
        if op is _aten.addmm.default and args[2].dtype in _HALF and not kwargs:
            return _product(args[1], args[2]) + args[0].float()
        return op(*tree_map(_widen, args), **tree_map(_widen, kwargs))
