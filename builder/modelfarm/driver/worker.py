"""Run one batch, and put what it made into the store."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import HubFiles, Step
from modelfarm.core.units import GIB
from modelfarm.runtimes import protocol
from modelfarm.runtimes.base import Launch, Resources, Runtime, Session
from modelfarm.runtimes.gpus import leased
from modelfarm.sources.fetch import fetch
from modelfarm.store.records import Record
from modelfarm.store.store import Store

from .donors import with_donors
from .ledger import Work
from .scheduling import Batch

# Only meant to end a hung step: the slowest types take an hour for each GiB on one core.
_LEAST_SECONDS = 3600
_SECONDS_PER_GIB = 4 * 3600


@dataclass(frozen=True)
class Assignment:
    batch: Batch
    keys: Mapping[Work, str]
    inputs: Mapping[str, Record]
    resources: Resources


Results = dict[Work, Record | str]  # a record, or why there is none


def perform(assignment: Assignment, store: Store, runtime: Runtime, session: Session) -> Results:
    with ExitStack() as locks:
        for key in sorted(set(assignment.keys.values())):
            locks.enter_context(store.exclusively(key))
        # Another build may have done it while we waited.
        found = {node: store.record(key) for node, key in assignment.keys.items()}
        results: Results = {node: record for node, record in found.items() if record and store.holds(record)}
        left = [node for node in found if node not in results]
        if steps := [node for node in left if isinstance(node, Step)]:
            results |= _run_steps(steps, assignment, store, runtime, session)
        for source in (node for node in left if isinstance(node, HubFiles)):
            results[source] = record = Record(
                assignment.keys[source], fetch(source, store, session.events, session.cancelled)
            )
            store.commit(record)
        return results


def _run_steps(steps: list[Step], assignment: Assignment, store: Store, runtime: Runtime, session: Session) -> Results:
    first, batch = steps[0], assignment.batch
    launch = Launch(
        batch.label,
        first.task,
        first.toolchain,
        [step.params for step in steps],
        {name: {n: store.path(file) for n, file in record.files.items()} for name, record in assignment.inputs.items()},
        assignment.resources,
        _LEAST_SECONDS + _SECONDS_PER_GIB * (batch.needs.mapped + batch.disk) / GIB,
    )
    launch = with_donors(launch, steps, [assignment.keys[step] for step in steps], assignment.inputs, store, runtime)
    session.log(batch.label).write_bytes(b"")
    results: Results = {}
    installation = runtime.installed(first.toolchain)
    with leased(assignment.resources.gpus), protocol.running(runtime.execute, launch, session) as outcome:
        for name, record in assignment.inputs.items():
            if not store.holds(record):
                raise FarmError(f"its input `{name}` changed while it ran.\nBuild again.")
        provenance = {**outcome.provenance, "installation": installation}
        if gpus := assignment.resources.gpus:
            provenance["gpus"] = [{"name": g.name, "architecture": g.architecture, "driver": g.driver} for g in gpus]
        for step, job in zip(steps, outcome.jobs, strict=True):
            if job.error:
                results[step] = job.error
                continue
            files = {name: store.absorb(path, job.digests.get(name)) for name, path in job.files.items()}
            results[step] = record = Record(assignment.keys[step], files, job.result, provenance)
            store.commit(record)
    return results
