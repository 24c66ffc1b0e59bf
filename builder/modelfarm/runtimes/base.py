"""What the driver asks of a place where steps run."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelfarm.core.events import Events
from modelfarm.core.gpus import Gpu
from modelfarm.core.graph import Task, Toolchain
from modelfarm.store.runs import Run

from .gpus import detected_gpus

SECONDS_BETWEEN_LOOKS = 0.1  # at a step's memory, where no kernel limits it


@dataclass(frozen=True)
class Resources:
    memory: int
    cpus: int
    gpus: Sequence[Gpu] = ()


@dataclass(frozen=True)
class Session:
    """What every step of one build shares."""

    run: Run
    events: Events
    log: Callable[[str], Path]  # from a label to its log file
    cancelled: threading.Event


@dataclass(frozen=True)
class Launch:
    """One run of a task."""

    label: str
    task: Task
    toolchain: Toolchain
    params: Sequence[Mapping[str, Any]]  # one for each job
    inputs: Mapping[str, Mapping[str, Path]]
    resources: Resources
    timeout: float
    seconds_between_looks: float = SECONDS_BETWEEN_LOOKS


@dataclass(frozen=True)
class Exit:
    status: int
    out_of_memory: bool


class Runtime(ABC):
    name: str
    may_run_model_code: bool
    place = "this machine"

    def obstacle(self, toolchain: Toolchain) -> str | None:
        """Why this runtime cannot run the toolchain on this machine, if so."""
        if self.name not in (runtimes := toolchain.row["runtimes"]):
            return f"{toolchain.name} does not run in the {self.name} runtime.\nPass --runtime {runtimes[0]}."
        return None

    def gpus(self) -> Sequence[Gpu]:
        return detected_gpus()

    @abstractmethod
    def identity(self, toolchain: Toolchain) -> dict[str, str]:
        """All about the toolchain that can change a step's output. It enters keys, and needs nothing installed."""

    @abstractmethod
    def recipe(self, toolchain: Toolchain) -> str:
        """How the toolchain is made, for manifests."""

    @abstractmethod
    def capacity(self) -> Resources: ...

    @abstractmethod
    def installed(self, toolchain: Toolchain) -> str | None:
        """The id of the toolchain's installation, if it is ready for steps."""

    @abstractmethod
    def install(self, toolchain: Toolchain, session: Session, label: str) -> None:
        """Make it ready. It counts as installed only once it has passed its self-check."""

    @abstractmethod
    def execute(self, launch: Launch, folder: Path, session: Session) -> Exit:
        """Run the harness in `folder`, with the request that `protocol.write_request` makes."""

    @abstractmethod
    def tidy(self, run: Run) -> None:
        """Stop and remove whatever this run, or a dead one, has started."""
