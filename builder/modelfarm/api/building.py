"""A build and its result. The command line's JSON has the same fields."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, cast

from modelfarm.driver.build import CellResult, build
from modelfarm.matrix.document import Document
from modelfarm.report.history import Timeline
from modelfarm.report.writing import report_after_build

from .options import Options
from .setup import planned

Status = Literal["built", "cached", "failed", "skipped"]


@dataclass(frozen=True)
class BuiltCell:
    id: str
    format: str
    precision: str
    status: Status
    path: Path | None
    files: list[Path]
    error: str | None
    toolchain: str
    size: int | None
    bits_per_weight: float | None
    verdict: str | None
    metrics: dict[str, float]
    notes: list[str]
    seconds: float


@dataclass(frozen=True)
class BuildResult:
    cells: list[BuiltCell]
    out: Path
    report: Path | None

    @property
    def ok(self) -> bool:
        """Whether every cell is built or cached."""
        return not any(cell.error for cell in self.cells)


def _described(result: CellResult) -> BuiltCell:
    cell, manifest, files = result.cell, result.manifest, result.manifest.get("files", [])
    return BuiltCell(
        id=cell.id,
        format=cell.format,
        precision=cell.precision,
        status=cast(Status, result.status),
        path=result.folder,
        files=[result.folder / file["name"] for file in files] if result.folder else [],
        error=result.error,
        toolchain=cell.toolchain.name,
        size=sum(file["size"] for file in files) or None,
        bits_per_weight=manifest.get("artifact", {}).get("bits_per_weight"),
        verdict=manifest.get("verdict", {}).get("status"),
        metrics=manifest.get("verdict", {}).get("metrics", {}),
        notes=[note for part in ("source", "artifact", "verdict") for note in manifest.get(part, {}).get("notes", ())],
        seconds=round(result.seconds, 2),
    )


def build_matrix(matrix: Path | Document, options: Options) -> BuildResult:
    """Build a matrix, given as its file or as a mapping, with the keywords of `Options`.

    A cell that is not built has its `error` in the result. Raises UsageError if the matrix or an option is wrong.
    """
    timeline = Timeline(options.events)
    job, cells = planned(matrix, replace(options, events=timeline), save_lock=True)
    results = build(job, cells)
    return BuildResult(list(map(_described, results)), job.out, report_after_build(job, results, timeline.spans()))
