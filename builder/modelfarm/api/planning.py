"""What a build would run. The command line's JSON has the same fields."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from modelfarm.core.errors import FarmError, SkippedError
from modelfarm.core.graph import Cell, HubFiles, Step
from modelfarm.driver.forecast import Forecast, forecast, refuse_what_cannot_fit
from modelfarm.driver.job import Job
from modelfarm.driver.ledger import Work
from modelfarm.matrix.document import Document

from .options import Options
from .setup import planned

Status = Literal["to build", "cached", "refused", "skipped"]


@dataclass(frozen=True)
class PlannedCell:
    id: str
    format: str
    precision: str
    toolchain: str
    status: Status
    error: str | None


@dataclass(frozen=True)
class PlannedStep:
    label: str
    cached: bool
    runs: bool
    reason: str | None
    memory: int
    disk: int
    toolchain: str | None
    gpus: str | None
    commands: list[list[str]]


@dataclass(frozen=True)
class Plan:
    cells: list[PlannedCell]
    steps: list[PlannedStep]
    toolchains_to_install: list[str]
    peak_memory: int
    peak_disk: int

    @property
    def ok(self) -> bool:
        """Whether every cell could be built."""
        return not any(cell.error for cell in self.cells)


def _status(cell: Cell, ahead: Forecast) -> Status:
    if cell in ahead.errors:
        return "skipped" if isinstance(ahead.errors[cell], SkippedError) else "refused"
    return "to build" if ahead.work[cell] else "cached"


def _cell(cell: Cell, ahead: Forecast) -> PlannedCell:
    error = str(ahead.errors[cell]) if cell in ahead.errors else None
    return PlannedCell(cell.id, cell.format, cell.precision, cell.toolchain.name, _status(cell, ahead), error)


def _step(job: Job, node: Work, runs: bool) -> PlannedStep:
    step, is_stuck = node if isinstance(node, Step) else None, not runs and not job.ledger.record(node)
    return PlannedStep(
        label=node.label,
        cached=not runs and not is_stuck,
        runs=runs,
        reason=job.ledger.reason(node) if runs else "cannot run here" if is_stuck else None,
        memory=node.needs.memory,
        disk=node.needs.output + node.needs.scratch,
        toolchain=step.toolchain.name if step else None,
        gpus=str(step.gpus) if step and step.gpus else None,
        commands=[list(command) for command in step.commands] if step else [],
    )


def plan_matrix(matrix: Path | Document, options: Options) -> Plan:
    """What `build` would run with the same arguments, and why. It runs nothing, and writes no lock."""
    job, cells = planned(matrix, options, save_lock=False)
    ahead, missing = forecast(cells, job.ledger), []
    nodes = {node: None for cell in ahead.work for node in cell.nodes() if isinstance(node, HubFiles | Step)}
    to_run, judged, verdicts = set(ahead.steps), cells, ahead
    if to_run:
        try:
            judged = refuse_what_cannot_fit(cells, job)
            verdicts = forecast(judged, job.ledger) if judged != cells else ahead
            toolchains = dict.fromkeys(node.toolchain for node in ahead.steps if isinstance(node, Step))
            missing = [toolchain.name for toolchain in toolchains if not job.runtime.installed(toolchain)]
        except FarmError as error:
            job.events.noticed(f"Not checked against this machine: {error}")
    steps = [_step(job, node, node in to_run) for node in nodes]
    return Plan([_cell(cell, verdicts) for cell in judged], steps, missing, ahead.memory, ahead.disk)
