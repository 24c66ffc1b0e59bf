"""The cells of a report, and what follows from setting them side by side."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from modelfarm.core.units import MIB
from modelfarm.store.artifact import Manifest

from .history import Failure

CONTEXT_TOKENS = 4096
_LLAMA_CPP, _PYTHON = 150 * MIB, 512 * MIB
# The metrics that a model's cells are ranked by, in order of preference, and their names on an axis.
MEASURES = {"kl": "KL divergence", "cosine": "1 − cosine", "relative_error": "relative error"}

_WHAT_IT_CAN_DO = (
    *("gpu", "shapes", "tensor_parallel", "pipeline_parallel", "max_batch_size", "max_input_len", "max_output_len"),
    *("task", "mmproj"),
)


@dataclass(frozen=True, eq=False)
class Row:
    id: str
    manifest: Manifest | None = None
    failure: Failure | None = None
    exported_at: float = 0

    @property
    def model(self) -> str:
        return self.id.partition("/")[0]

    @property
    def name(self) -> str:
        return self.id.partition("/")[2]

    @property
    def format(self) -> str:
        return self.name.partition("-")[0]

    @property
    def export(self) -> Manifest | None:
        """What an earlier build left says nothing of a cell that has failed since."""
        return None if self.failure and self.failure.status == "failed" else self.manifest

    @property
    def verdict(self) -> str:
        return self.export.verdict.status if self.export else self.failure.status if self.failure else ""

    @property
    def size(self) -> int:
        return self.export.size if self.export else 0

    @property
    def bits_per_weight(self) -> float | None:
        return self.export.artifact.bits_per_weight if self.export else None

    @cached_property
    def metrics(self) -> dict[str, float]:
        found = self.export.verdict.metrics if self.export else {}
        return {name: value for name, value in found.items() if value is not None and math.isfinite(value)}

    @property
    def memory(self) -> int:
        """To run it with a context of CONTEXT_TOKENS."""
        cache = CONTEXT_TOKENS * (self.export.cache_per_token if self.export else 0)
        return self.size + cache + (_LLAMA_CPP if self.format == "gguf" else _PYTHON)


@dataclass(frozen=True, eq=False)
class Point:
    row: Row
    loss: float
    error: float

    @cached_property
    def family(self) -> object:
        """Cells of one family can stand in for each other: the same weights, for the same program and GPU."""
        made = self.row.export
        assert made
        target = made.entry.target if made.entry else {}
        runs_in = made.toolchain if "gpu" in made.artifact.model_dump() else None  # an engine loads in no other
        return self.row.format, made.source.contents, runs_in, [target.get(key) for key in _WHAT_IT_CAN_DO]

    def beats(self, other: Point) -> bool:
        own, others = (self.row.size, self.loss), (other.row.size, other.loss)
        return own != others and own[0] <= others[0] and own[1] <= others[1] and self.family == other.family


@dataclass(frozen=True)
class ModelRows:
    name: str
    rows: Sequence[Row]

    @cached_property
    def measure(self) -> str:
        return max(MEASURES, key=lambda metric: sum(metric in row.metrics for row in self.rows))

    @cached_property
    def points(self) -> list[Point]:
        """From the smallest up."""
        rows = sorted((row for row in self.rows if row.size and self.measure in row.metrics), key=lambda row: row.size)
        return [
            Point(row, max(0, 1 - value if self.measure == "cosine" else value), error)
            for row in rows
            for value, error in [(row.metrics[self.measure], row.metrics.get(f"{self.measure}_error", 0))]
        ]

    @cached_property
    def beaten(self) -> dict[Row, str]:
        """Each by the closest to the original of those that are no larger, or by being of an earlier model."""
        found = {}
        latest = max(self.rows, key=lambda row: row.exported_at if row.export else -1).export
        for point in self.points:
            if latest and point.row.export and point.row.export.source.contents != latest.source.contents:
                found[point.row] = "from an earlier version of the model"
            elif best := min((p for p in self.points if p.beats(point)), key=lambda p: p.loss, default=None):
                is_close = point.loss - best.loss < math.hypot(point.error, best.error)
                found[point.row] = f"beaten by {best.row.name}" + (", within the error" if is_close else "")
        return found

    @cached_property
    def fronts(self) -> list[list[Point]]:
        """For each family, the cells that no other beats. The longest comes first."""
        families: dict[str, list[Point]] = {}
        for point in self.points:
            if point.row not in self.beaten:
                families.setdefault(repr(point.family), []).append(point)
        return sorted(families.values(), key=len, reverse=True)

    def best_within(self, memory: int) -> list[Point]:
        """One of each family that has any."""
        fitting = ([point for point in front if point.row.memory <= memory] for front in self.fronts)
        return [points[-1] for points in fitting if points]

    @property
    def answers(self) -> dict[str, list[Row]]:
        found: dict[str, list[Row]] = {}
        for row in self.rows:
            if row.export and row.export.verdict.sample:
                found.setdefault(row.export.verdict.sample.strip(), []).append(row)
        return found

    @property
    def notes(self) -> dict[str, list[Row]]:
        found: dict[str, list[Row]] = {}
        for row in self.rows:
            for note in dict.fromkeys(row.export.notes if row.export else ()):
                found.setdefault(note, []).append(row)
        return found


def by_model(rows: Iterable[Row]) -> list[ModelRows]:
    """Within a format, from the largest down."""
    models: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: (row.model.lower(), row.format, -row.size, row.name)):
        models.setdefault(row.model, []).append(row)
    return [ModelRows(name, own) for name, own in models.items()]
