"""What a build would run and take, and the refusal of one that cannot fit."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from modelfarm.core.errors import FarmError, SkippedError
from modelfarm.core.graph import Cell
from modelfarm.core.units import show_size
from modelfarm.store.store import Store

from .job import Job
from .ledger import Ledger, Work
from .scheduling import Batch


@dataclass(frozen=True)
class Forecast:
    work: dict[Cell, list[Work]]
    errors: dict[Cell, FarmError]  # of the cells that will not be built; a skipped one may still have work
    steps: list[Work]
    memory: int  # of the hungriest step: steps run side by side only where there is room
    artifacts: int
    disk: int  # the artifacts, and the intermediates of one model at a time


def forecast(cells: Sequence[Cell], ledger: Ledger) -> Forecast:
    work: dict[Cell, list[Work]] = {}
    errors: dict[Cell, FarmError] = {}
    for cell in cells:
        try:
            work[cell], obstacle = ledger.outlook(cell)
            if obstacle:
                raise SkippedError(obstacle)
        except FarmError as error:
            errors[cell] = error
    models = {node: cell.model for cell, nodes in work.items() for node in nodes}
    artifacts = {cell.artifact for cell in work}
    kept = sum(node.needs.output for node in models if node in artifacts)
    by_model = defaultdict(list)
    for node, model in models.items():
        by_model[model].append(node)
    passing = (
        sum(node.needs.output for node in nodes if node not in artifacts) + max(node.needs.scratch for node in nodes)
        for nodes in by_model.values()
    )
    memory = max((node.needs.memory for node in models), default=0)
    return Forecast(work, errors, list(models), memory, kept, kept + max(passing, default=0))


def _disk_shortage(ahead: Forecast, store: Store, out: Path) -> str | None:
    if ahead.disk > (free := store.free_space()):
        return (
            f"the build needs about {show_size(ahead.disk)} in {store.root}, which has {show_size(free)} free.\n"
            "Make room, choose another --store, or build fewer cells with --only."
        )
    existing = next(folder for folder in (out, *out.parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if existing.stat().st_dev != store.root.stat().st_dev and ahead.artifacts > free:
        return (
            f"the files need about {show_size(ahead.artifacts)} in {out}, which has {show_size(free)} free.\n"
            "Make room, or choose another --out."
        )
    return None


def refuse_what_cannot_fit(cells: Sequence[Cell], job: Job) -> list[Cell]:
    """The same cells, with an error in each that would run out of memory or disk."""
    errors, ledger, memory = {}, job.ledger, job.budget.memory
    for cell, nodes in forecast(cells, ledger).work.items():
        hungriest = max(nodes, key=lambda node: node.needs.memory, default=None)
        if hungriest and hungriest.needs.memory > memory:
            errors[cell] = (
                f"{hungriest.label} needs about {show_size(hungriest.needs.memory)} of memory, "
                f"and may use {show_size(memory)}.\nAllow more with --memory, or in the engine's settings."
            )
    ahead = forecast([cell for cell in cells if cell not in errors], ledger)
    here = [node for node in ahead.steps if job.executor.uses_this_disk(Batch((node,)))]
    if len(here) < len(ahead.steps):  # other hosts hold the intermediates
        ahead = replace(ahead, disk=ahead.artifacts + sum(node.needs.output for node in here))
    if shortage := _disk_shortage(ahead, job.store, job.out):
        errors |= {cell: shortage for cell, nodes in ahead.work.items() if nodes}
    return [replace(cell, error=errors[cell]) if cell in errors else cell for cell in cells]
