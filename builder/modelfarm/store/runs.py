"""The working folder of one build. Its lock tells other builds, and its own steps, that it is alive."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from modelfarm.core.files import locked

from .store import Store

_LOCK = "alive.lock"


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def lock(self) -> Path:
        return self.folder / _LOCK

    def is_alive(self) -> bool:
        if not self.lock.exists():
            return False
        with locked(self.lock, wait=False) as had:
            return not had

    def others(self) -> list[Run]:
        return [Run(folder) for folder in self.folder.parent.iterdir() if folder != self.folder]


@contextmanager
def starting_run(store: Store) -> Iterator[Run]:
    """Also removes what killed builds have left."""
    run = Run(store.root / "runs" / secrets.token_hex(6))
    with ExitStack() as stack:
        with store.exclusively("runs"):
            stack.callback(shutil.rmtree, run.folder, ignore_errors=True)
            stack.enter_context(locked(run.lock))
            for other in run.others():
                if not other.is_alive():
                    shutil.rmtree(other.folder, ignore_errors=True)
        yield run
