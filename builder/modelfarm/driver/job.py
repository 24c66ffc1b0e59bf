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
from modelfarm.sources.resolve import Model, Resolved, Resolver
from modelfarm.store.store import Store

from .executor import Executor
from .ledger import Ledger
from .obstacles import on_this_machine

# The rest is for the builder, the engine and the system.
SHARE_OF_MEMORY = 0.9
_PARALLEL_LOOKUPS = 8


@dataclass
class Job:
    store: Store
    runtime: Runtime
    out: Path
    events: Events = field(default_factory=Events)
    memory: int | None = None
    cpus: int | None = None
    accepts_nvidia_licence: bool = False
    executor: Executor = field(default_factory=Executor)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.store, self.runtime)

    @cached_property
    def budget(self) -> Resources:
        """For all steps together."""
        host = self.runtime.capacity()
        memory = min(self.memory or int(host.memory * SHARE_OF_MEMORY), host.memory)
        return Resources(memory, min(self.cpus or host.cpus, host.cpus))

    def cells(self, matrix: Matrix, only: Sequence[str], lock: Lock, switches: Switches) -> list[Cell]:
        requests, resolver = matrix.only(only), Resolver(self.store, lock, self.events)

        def resolve(model: Model) -> Resolved | FarmError:
            try:
                return resolver.resolve(model)
            except FarmError as error:
                return error
            except OSError as error:
                return FarmError(f"{error}.\nCheck that file and its permissions.")

        models = list(dict.fromkeys(request.model for request in requests))
        with ThreadPoolExecutor(_PARALLEL_LOOKUPS) as pool:
            sources = dict(zip(models, pool.map(resolve, models), strict=True))
        cells = plan_cells(requests, sources, replace(switches, gpus=self.runtime.gpus))
        accepted = self.accepts_nvidia_licence or matrix.accepts_nvidia_licence
        return self.executor.vetted(self, [on_this_machine(cell, self.runtime, accepted) for cell in cells])
