"""Where batches run: on this machine, unless a subclass sends them elsewhere."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Cell, Step
from modelfarm.runtimes.base import Resources, Session

from .ledger import Work
from .scheduling import Batch, admit, batches
from .worker import Assignment, Results, perform

if TYPE_CHECKING:
    from .build import CellResult
    from .job import Job


class TryAgainError(FarmError):
    """The batch was lost through no fault of its own, and is ready again."""


class Executor:
    # Set if room can come free while nothing of this build ends, as when a host joins.
    seconds_between_looks: float | None = None

    def vetted(self, job: Job, cells: list[Cell]) -> list[Cell]:
        """The same cells, with an error in each that has a step with nowhere to run."""
        return cells

    def admit(
        self, job: Job, ready: Sequence[Work], running: dict[Batch, Resources], hungry: Mapping[Work, int]
    ) -> Mapping[Batch, Resources]:
        """Which start now. Not all of them may be started, so it must not count on that."""
        gpus = job.runtime.gpus() if any(isinstance(node, Step) and node.gpus for node in ready) else ()
        return admit(batches(ready), running, replace(job.budget, gpus=gpus), hungry)

    def uses_this_disk(self, batch: Batch) -> bool:
        return True

    def most_memory(self, job: Job, batch: Batch) -> int:
        return job.budget.memory

    def perform(self, job: Job, assignment: Assignment, session: Session) -> Results:
        """On a thread of its own."""
        return perform(assignment, job.store, job.runtime, session)

    def concluded(self, job: Job, results: list[CellResult]) -> list[CellResult]:
        return results
