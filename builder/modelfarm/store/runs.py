"""The working folder of one build. Its lock tells other builds, and its own steps, that it is alive."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from modelfarm.core.files import is_locked, locked

from .store import Store

_LOCK = "alive.lock"


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def lock(self) -> Path:
        return self.folder / _LOCK

    def is_alive(self) -> bool:
        return is_locked(self.lock)

    def leave_trace(self) -> None:
        """Makes the next build look for containers, as after a kill, even if it has nothing to run."""
        with suppress(OSError):
            self.folder.with_name(secrets.token_hex(6)).mkdir()

    def others(self) -> list[Run]:
        return [Run(folder) for folder in self.folder.parent.iterdir() if folder != self.folder]


def dead_runs(store: Store) -> list[Run]:
    folders = (folder for folder in store.root.glob("runs/*") if folder.is_dir() and folder.resolve() == folder)
    return [run for run in map(Run, folders) if not run.is_alive()]


@contextmanager
def starting_run(store: Store) -> Iterator[Run]:
    """Also removes what killed builds have left."""
    run = Run(store.root / "runs" / secrets.token_hex(6))
    with ExitStack() as stack:
        with store.exclusively("runs"):
            stack.callback(shutil.rmtree, run.folder, ignore_errors=True)
            stack.enter_context(locked(run.lock))
            for dead in dead_runs(store):
                shutil.rmtree(dead.folder, ignore_errors=True)
        yield run
