"""Steps on this machine, with their inputs from the shared store and their results into it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

from modelfarm.core.errors import FarmError, explained
from modelfarm.core.graph import HubFiles, Step
from modelfarm.core.units import show_size
from modelfarm.driver.build import CellResult, build
from modelfarm.driver.executor import Executor
from modelfarm.driver.job import Job
from modelfarm.driver.worker import Assignment, Results, perform
from modelfarm.runtimes.base import Runtime, Session
from modelfarm.store.records import File, Record

from .store import SharingStore


def store_of(job: Job) -> SharingStore:
    return cast(SharingStore, job.store)


def input_files(assignment: Assignment) -> set[File]:
    return {file for record in assignment.inputs.values() for file in record.files.values()}


def size_of(files: Iterable[File]) -> str:
    return show_size(sum(file.size for file in files))


def perform_unless_shared(
    assignment: Assignment,
    store: SharingStore,
    runtime: Runtime,
    session: Session,
    prepare: Callable[[], object] = bool,
) -> Results:
    """`prepare` is called only if something is left to run."""
    results: Results = {}
    for node, key in assignment.keys.items():
        with store.exclusively(key):
            if (record := store.record(key)) and store.offers(record):
                results[node] = record
    if left := {node: key for node, key in assignment.keys.items() if node not in results}:
        prepare()
        if absent := [file for file in input_files(assignment) if not store.has(file)]:
            session.events.progressed(assignment.batch.label, None, f"fetching {size_of(absent)}")
            store.bring(absent)
        results |= perform(replace(assignment, keys=left), store, runtime, session)
    return results


def published(result: Record | str, store: SharingStore, label: str, session: Session) -> Record | str:
    if isinstance(result, str):
        return result
    session.events.progressed(label, None, f"sharing {size_of(result.files.values())}")
    first = store.publish(result)
    if first is not result:
        store.adopt(first)
    return first


class SharingExecutor(Executor):
    """A cache that cannot be written to fails no cell."""

    _repairs_left = 3  # each can uncover damage in the files of an earlier step

    def perform(self, job: Job, assignment: Assignment, session: Session) -> Results:
        store, label = store_of(job), assignment.batch.label
        results = perform_unless_shared(assignment, store, job.runtime, session)
        try:
            return {node: published(result, store, label, session) for node, result in results.items()}
        except (FarmError, OSError) as error:
            job.events.noticed(f"Results are not shared: {explained(error)}")
            return results

    def concluded(self, job: Job, results: list[CellResult]) -> list[CellResult]:
        store = store_of(job)
        if store.met_damage and self._repairs_left and (failed := [r.cell for r in results if r.status == "failed"]):
            self._repairs_left -= 1
            job.events.noticed("Files of the shared store were damaged or gone, and are made again.")
            store.forget()
            again = {result.cell.id: result for result in build(replace(job), failed)}
            results = [again.get(result.cell.id, result) for result in results]
        try:
            for node in {node for result in results if not result.error for node in result.cell.nodes()}:
                if isinstance(node, HubFiles | Step) and (record := job.ledger.record(node)):
                    store.fill_in(record)
        except (FarmError, OSError) as error:
            job.events.noticed(f"Results are not shared: {explained(error)}")
        return results
