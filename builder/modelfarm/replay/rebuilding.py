"""Build a manifest's cell in a store of its own, where no step can be cached and none can copy from an earlier one."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from modelfarm.backends.base import Switches
from modelfarm.core.errors import FarmError, UsageError
from modelfarm.core.graph import Cell, HubFiles
from modelfarm.driver.build import build
from modelfarm.driver.job import Job
from modelfarm.driver.setups import Setup
from modelfarm.sources.lock import Lock
from modelfarm.store.artifact import Manifest
from modelfarm.store.runs import starting_run
from modelfarm.store.store import Store

from .asking import Given, entry_in, matrix_of, require_same_source
from .comparing import has_engines


def _lend_downloads(cell: Cell, job: Job, store: Store) -> None:
    for node in cell.nodes():
        if isinstance(node, HubFiles) and (record := job.ledger.record(node)) and job.ledger.holds(node):
            files = {name: replace(file, elsewhere=str(job.store.path(file))) for name, file in record.files.items()}
            store.commit(replace(record, files=files))


def _with_its_log(error: str, apart: Store, store: Store) -> str:
    """The store that holds the log is about to go."""
    for log in apart.root.glob("logs/*.log"):
        if str(log) in error:
            error = error.replace(str(log), str(log.replace(store.log(f"replay {log.stem}"))))
    return error


def rebuild(manifest: Manifest, setup: Setup, given: Given, job: Job, out: Path | None) -> Manifest:
    """Only engines are verified again: equal bytes need no second verdict."""
    entry = entry_in(manifest)
    switches = Switches(verify=entry.verify and (has_engines(manifest) or bool(out)), imatrix=entry.imatrix)
    with starting_run(job.store) as run:
        (cell,) = job.cells(matrix_of(manifest, setup, given, run.folder), [], Lock(None), switches)
        if out and (out / cell.id).exists():
            raise UsageError(f"{out / cell.id} exists, and would be replaced.\nChoose another --out.")
        require_same_source(cell, job.ledger, manifest)
        apart = replace(job, store=Store(run.folder / "store"), out=out or run.folder / "out")
        _lend_downloads(cell, job, apart.store)
        (result,) = build(apart, [cell])
        if result.error:
            raise FarmError(f"{manifest.id} cannot be rebuilt: {_with_its_log(result.error, apart.store, job.store)}")
        return Manifest.model_validate(result.manifest)
