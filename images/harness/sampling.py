"""At an engine's largest shapes, logits take gigabytes. Every row is compared, at some of its positions."""

from __future__ import annotations

from typing import Any

import numpy as np

SHAPE_NAMES = ("smallest", "usual", "largest")
_POSITIONS = 24
_ONE_FOR_EACH_TOKEN = ("attention_mask", "start_logits", "end_logits")


def sampled(name: str, array: Any) -> Any:
    if array.ndim != 3 and name not in _ONE_FOR_EACH_TOKEN:
        return np.array(array)
    length = array.shape[1]
    return np.array(array[:, np.linspace(0, length - 1, min(length, _POSITIONS)).astype(int)])
