"""Run what the cells still need, and export each as soon as it is done."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from modelfarm.core.errors import FarmError, OutOfMemoryError, SkippedError, explained
from modelfarm.core.files import read_json
from modelfarm.core.graph import Cell, HubFiles, Node, Step, Toolchain, View, parents
from modelfarm.core.units import show_size
from modelfarm.runtimes.base import Resources, Session
from modelfarm.store.export import export
from modelfarm.store.ownership import MANIFEST
from modelfarm.store.records import Record
from modelfarm.store.runs import dead_runs

from .background import Background, Done, opening_session, tidy_after_dead_runs
from .executor import TryAgainError
from .forecast import forecast, refuse_what_cannot_fit
from .job import Job
from .ledger import Work
from .manifest import exported_files, manifest_of
from .memory import out_of_memory
from .replacement import replacement_notice
from .scheduling import Batch
from .setups import note_built_here
from .worker import Assignment


@dataclass(frozen=True)
class CellResult:
    cell: Cell
    status: str  # built, cached, failed or skipped
    error: str | None = None
    folder: Path | None = None
    manifest: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0  # of its own steps in this build, with a batch's time divided among its files


def install_label(toolchain: Toolchain) -> str:
    return f"toolchain {toolchain.name}"


def build(job: Job, cells: Sequence[Cell]) -> list[CellResult]:
    work = _Build(job, cells)
    try:
        if forecast(cells, job.ledger).steps:
            work = _Build(job, refuse_what_cannot_fit(cells, job))
            with opening_session(job.store, job.runtime, job.events) as session:
                work.run(session)
        elif dead_runs(job.store):
            tidy_after_dead_runs(job.store, job.runtime)
    except (FarmError, OSError) as error:  # of the engine or the disk, not of one step
        return work.results(str(explained(error)))
    return job.executor.concluded(job, work.results())


class _Build:
    def __init__(self, job: Job, cells: Sequence[Cell]) -> None:
        self._job, self._cells, self._ledger = job, cells, job.ledger
        self._results: dict[Cell, CellResult] = {}
        self._running: dict[Batch, Resources] = {}
        self._installed: dict[Toolchain, bool] = {}
        self._install_errors: dict[Toolchain, str] = {}
        self._hungry: dict[Work, int] = {}
        self._awaited: dict[Step, list[Node]] = {}

    def run(self, session: Session) -> None:
        background, looks = Background(session), self._job.executor.seconds_between_looks
        while (pending := self._settle(wait=False)) or background.count:
            if not self._fail_uninstallable(pending):
                self._start(pending, session, background)
                assert background.count or looks, "some pending step is always ready"
                for done in background.ended(looks):
                    self._record(done, session)

    def results(self, error: str = "the store changed during the build.\nBuild again.") -> list[CellResult]:
        """The cells that still need a step fail with `error`."""
        self._settle()
        return [self._results.get(cell) or CellResult(cell, "failed", error) for cell in self._cells]

    def _settle(self, wait: bool = True) -> dict[Work, None]:
        """Concludes the cells that are done or have failed. Returns what the others need, in order.

        Unless it may `wait`, a cell whose files are still on their way is left for a later call.
        """
        pending: dict[Work, None] = {}
        for cell in self._cells:
            if cell in self._results:
                continue
            try:
                remaining, obstacle = self._ledger.outlook(cell)
                if remaining:
                    pending |= dict.fromkeys(remaining)
                elif obstacle:
                    raise SkippedError(obstacle)
                elif self._job.store.bring(exported_files(cell, self._ledger).values(), wait):
                    self._results[cell] = self._export(cell)
            except FarmError as error:
                self._results[cell] = CellResult(
                    cell, "skipped" if isinstance(error, SkippedError) else "failed", str(error)
                )
            except OSError as error:
                self._results[cell] = CellResult(cell, "failed", str(explained(error)))
        return pending

    def _export(self, cell: Cell) -> CellResult:
        job, folder = self._job, self._job.out / cell.id
        manifest = manifest_of(cell, self._ledger, job.runtime)
        note_built_here(manifest)
        earlier = read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else None
        notices = export(job.store, folder, exported_files(cell, self._ledger), manifest, job.out)
        for notice in filter(None, [replacement_notice(earlier, manifest), *notices]):
            job.events.noticed(notice)
        own = [
            record.provenance
            for step in (cell.artifact, *cell.checks[-1:])
            if step and (record := self._ledger.built.get(step))
        ]
        seconds = sum(provenance["seconds"] / provenance["batch"] for provenance in own)
        return CellResult(cell, "built" if own else "cached", None, folder, manifest, seconds)

    def _fail_uninstallable(self, pending: dict[Work, None]) -> bool:
        doomed = [node for node in pending if isinstance(node, Step) and node.toolchain in self._install_errors]
        self._ledger.failures |= {node: self._install_errors[node.toolchain] for node in doomed}
        return bool(doomed)

    def _start(self, pending: dict[Work, None], session: Session, background: Background) -> None:
        job, started = self._job, {node for batch in self._running for node in batch.nodes}
        for toolchain in dict.fromkeys(node.toolchain for node in pending if isinstance(node, Step)):
            if toolchain not in self._installed:
                self._installed[toolchain] = bool(job.runtime.installed(toolchain))
                if not self._installed[toolchain]:
                    label = install_label(toolchain)
                    session.log(label).write_bytes(b"")
                    background.start(toolchain, label, partial(job.runtime.install, toolchain, session, label))
        ready = [node for node in pending if node not in started and self._is_ready(node, pending)]
        for batch, resources in job.executor.admit(job, ready, self._running, self._hungry).items():
            if not job.executor.uses_this_disk(batch) or self._has_room(batch, pending, session, not background.count):
                self._running[batch] = resources
                work = partial(job.executor.perform, job, self._assignment(batch, resources), session)
                background.start(batch, batch.label, work, lambda made: any(isinstance(r, str) for r in made.values()))

    def _is_ready(self, node: Work, pending: dict[Work, None]) -> bool:
        if not isinstance(node, Step):
            return True
        if node not in self._awaited:
            self._awaited[node] = _makers(*node.inputs.values(), *node.after)
        return self._installed[node.toolchain] and pending.keys().isdisjoint(self._awaited[node])

    def _has_room(self, batch: Batch, pending: dict[Work, None], session: Session, idle: bool) -> bool:
        """Leaves room for the steps ahead of it, so that later models' downloads do not crowd out earlier work."""
        order = list(pending)
        ahead = {*order[: order.index(batch.nodes[0])], *(node for other in self._running for node in other.nodes)}
        needed = batch.disk + sum(node.needs.output + node.needs.scratch for node in ahead)
        if needed > self._job.store.free_space() and not any(run.is_alive() for run in session.run.others()):
            self._discard_intermediates()
        # With nothing else to wait for, try: the predictions are on the high side.
        return idle or needed <= self._job.store.free_space()

    def _discard_intermediates(self) -> None:
        """Of concluded cells. Their records stay, so those cells remain cached."""
        steps = {cell: cell.nodes() for cell in self._cells}
        wanted = {
            node for cell, nodes in steps.items() for node in (nodes if cell not in self._results else [cell.exported])
        }
        records = {node: record for nodes in steps.values() for node in nodes if (record := self._ledger.record(node))}
        keep = {file.sha256 for node, record in records.items() if node in wanted for file in record.files.values()}
        for node, record in records.items():
            if node not in wanted and isinstance(node, HubFiles | Step):
                self._job.store.discard_files(record, keep)
                self._ledger.note_discarded(node)

    def _assignment(self, batch: Batch, resources: Resources) -> Assignment:
        first = batch.nodes[0]
        inputs = (
            {name: self._ledger.record(node) for name, node in first.inputs.items()} if isinstance(first, Step) else {}
        )
        keys = {node: key for node in batch.nodes if (key := self._ledger.key(node))}
        return Assignment(batch, keys, {name: record for name, record in inputs.items() if record}, resources)

    def _record(self, done: Done, session: Session) -> None:
        if isinstance(done.subject, Toolchain):
            self._installed[done.subject] = not done.error
            if done.error:
                label = install_label(done.subject)
                self._install_errors[done.subject] = _failure(label, done.error, session.log(label))
            return
        batch, resources = done.subject, self._running.pop(done.subject)
        job, error = self._job, done.error
        if isinstance(error, TryAgainError):
            job.events.noticed(f"{batch.label}: {error}")
            return
        if isinstance(error, OutOfMemoryError):
            if resources.memory < (most := job.executor.most_memory(job, batch)):
                # Twice as much leaves room for other steps. If that fails too, another guess is not worth a run.
                more = most if batch.nodes[0] in self._hungry else 2 * resources.memory
                self._hungry |= dict.fromkeys(batch.nodes, more)
                job.events.noticed(f"{batch.label} ran out of memory at {show_size(resources.memory)}, and gets more.")
                return
            error = out_of_memory(batch, resources.memory, job.runtime.capacity().memory)
        for node, result in (done.value or dict.fromkeys(batch.nodes, error)).items():
            if isinstance(result, Record):
                if node in self._hungry and (peak := max(result.provenance["peak_memory"].values(), default=0)):
                    job.events.noticed(f"{batch.label} needed up to {show_size(peak)} of memory.")
                self._ledger.note_built(node, result)
            else:
                self._ledger.failures[node] = _failure(node.label, result, session.log(batch.label))


def _makers(*nodes: Node) -> list[Node]:
    """The nodes, with each view replaced by those that it shows."""
    return [maker for node in nodes for maker in (_makers(*parents(node)) if isinstance(node, View) else [node])]


def _failure(label: str, error: object, log: Path) -> str:
    return f"{label}: {error}" + (f"\nLog: {log}" if log.exists() else "")
