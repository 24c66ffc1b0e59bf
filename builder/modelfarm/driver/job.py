"""From a matrix to planned cells: all that `plan` and `build` have in common."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from modelfarm.backends.base import Switches
from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events
from modelfarm.core.graph import Cell
from modelfarm.matrix.load import Matrix
from modelfarm.planner import plan_cells
from modelfarm.runtimes.base import Resources, Runtime
from modelfarm.sources.lock import Lock
from modelfarm.sources.resolve import Model, Resolver, Source
from modelfarm.store.store import Store

from .ledger import Ledger

# The rest is for the builder, the engine and the system.
_SHARE_OF_MEMORY = 0.9
_PARALLEL_LOOKUPS = 8


@dataclass
class Job:
    store: Store
    runtime: Runtime
    out: Path
    events: Events = field(default_factory=Events)
    memory: int | None = None
    cpus: int | None = None

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.store, self.runtime)

    @cached_property
    def budget(self) -> Resources:
        """For all steps together."""
        host = self.runtime.capacity()
        memory = min(self.memory or int(host.memory * _SHARE_OF_MEMORY), host.memory)
        return Resources(memory, min(self.cpus or host.cpus, host.cpus))

    def cells(self, matrix: Matrix, only: Sequence[str], lock: Lock, switches: Switches) -> list[Cell]:
        requests, resolver = matrix.only(only), Resolver(self.store, lock, self.events)

        def resolve(model: Model) -> Source | FarmError:
            try:
                return resolver.resolve(model)
            except FarmError as error:
                return error
            except OSError as error:
                return FarmError(f"{error}.\nCheck that file and its permissions.")

        models = list(dict.fromkeys(request.model for request in requests))
        with ThreadPoolExecutor(_PARALLEL_LOOKUPS) as pool:
            sources = dict(zip(models, pool.map(resolve, models), strict=True))
        return [self._on_this_machine(cell) for cell in plan_cells(requests, sources, switches)]

    def _on_this_machine(self, cell: Cell) -> Cell:
        if not cell.artifact:
            return cell
        if obstacle := self.runtime.obstacle(cell.toolchain):
            return replace(cell, error=obstacle, skipped=True)
        if cell.has_own_code and not self.runtime.may_run_model_code:
            return replace(
                cell,
                error=f"{cell.model}: its own code would run with your rights, since the {self.runtime.name} runtime "
                "has no sandbox.\nRead that code and pass --allow-unsandboxed-code, or use --runtime docker.",
            )
        return cell
