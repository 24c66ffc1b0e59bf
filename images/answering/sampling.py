"""From logits to a token, in the order that llama-server is asked for: penalty, temperature, top-k, top-p."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

PENALTY_WINDOW = 64  # llama.cpp's


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    frequency_penalty: float = 0.0
    seed: int | None = None


def candidates(logits: Any, earlier: Sequence[int], sampling: Sampling) -> tuple[Any, Any]:
    """The tokens that may come next, and their probabilities."""
    scores = np.array(logits, np.float64)
    if not np.isfinite(scores.max()):
        raise FloatingPointError("the model gives NaN or infinity for this prompt. Use a wider precision.")
    np.subtract.at(scores, list(earlier[-PENALTY_WINDOW:]), sampling.frequency_penalty)
    if sampling.temperature == 0:
        return np.array([scores.argmax()]), np.ones(1)
    kept = min(sampling.top_k or len(scores), len(scores))
    tokens = np.argpartition(-scores, kept - 1)[:kept]
    tokens = tokens[np.argsort(-scores[tokens])]
    weights = np.exp((scores[tokens] - scores[tokens[0]]) / sampling.temperature)
    kept = int(np.searchsorted(weights.cumsum(), sampling.top_p * weights.sum())) + 1
    return tokens[:kept], weights[:kept] / weights[:kept].sum()


class Chooser:
    def __init__(self, sampling: Sampling, earlier: Sequence[int]) -> None:
        self._sampling, self._earlier = sampling, list(earlier)
        self._random = np.random.default_rng(sampling.seed)

    def __call__(self, logits: Any) -> int:
        tokens, probabilities = candidates(logits, self._earlier, self._sampling)
        self._earlier.append(int(self._random.choice(tokens, p=probabilities)))
        return self._earlier[-1]
