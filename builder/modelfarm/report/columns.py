"""The figures of a cell, as every table shows them: the build's, the report's and the model card's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from modelfarm.core.units import show_size


class Measured(Protocol):
    @property
    def size(self) -> int | None: ...
    @property
    def bits_per_weight(self) -> float | None: ...
    @property
    def metrics(self) -> Mapping[str, float]: ...


@dataclass(frozen=True)
class Column:
    title: str
    meaning: str
    text: Callable[[Measured], str]


def _metric(name: str, form: str) -> Callable[[Measured], str]:
    return lambda cell: form.format(cell.metrics[name]) if name in cell.metrics else ""


def _milliseconds(time: float) -> str:
    return f"{time:.3g} ms" if time < 100 else f"{time:.0f} ms"


def _latency(cell: Measured) -> str:
    own, original = cell.metrics.get("latency_ms"), cell.metrics.get("pytorch_latency_ms")
    return _milliseconds(own) + (f" (PyTorch {_milliseconds(original)})" if original else "") if own else ""


COLUMNS = (
    Column("size", "of all its files", lambda cell: show_size(cell.size) if cell.size else ""),
    Column("bits", "real bits a weight", lambda cell: f"{cell.bits_per_weight:.2f}" if cell.bits_per_weight else ""),
    Column("KL", "mean KL divergence from the original's predictions; lower is closer", _metric("kl", "{:.4f}")),
    Column("top-1", "how often its first choice is the original's", _metric("top1", "{:.1%}")),
    Column("cosine", "between its embeddings and the original's", _metric("cosine", "{:.4f}")),
    Column("error", "of its outputs, relative to the original's", _metric("relative_error", "{:.2g}")),
    Column("latency", "of one call, beside the original's", _latency),
)
SPEED = Column(
    "tokens/s", "over a short reply during the build, and so only a rough guide", _metric("tokens_per_second", "{:.1f}")
)


def filled(columns: Sequence[Column], cells: Sequence[Measured]) -> list[Column]:
    return [column for column in columns if any(map(column.text, cells))]
