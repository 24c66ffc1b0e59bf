"""Which files are in use now, and when each last was. `gc` goes by both.

Neither is kept on the file itself, since any change to it would void its remembered checksum.
"""

from __future__ import annotations

import secrets
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property
from pathlib import Path

from modelfarm.core.files import is_locked, locked


class Use:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._claimed: set[str] = set()
        self._turn = threading.Lock()

    def paused(self) -> AbstractContextManager[object]:
        """No claim is made meanwhile."""
        return locked(self._root / "locks" / "claims")

    @cached_property
    def _own_list(self) -> Path:
        """Locked for as long as this object and its process live."""
        path, stack = self._root / "claims" / secrets.token_hex(6), ExitStack()
        stack.enter_context(locked(path))
        stack.callback(path.unlink, missing_ok=True)
        weakref.finalize(self, stack.close)
        self._root.joinpath("used").mkdir(exist_ok=True)
        return path

    def claim(self, sha256: str) -> None:
        """Call it before looking for the file: then the file is either gone already, or stays."""
        # On a full or read-only disk, what is cached must still serve.
        with self._turn, suppress(OSError):
            if sha256 not in self._claimed:
                with self.paused(), self._own_list.open("a") as claims:
                    claims.write(f"{sha256}\n")
                    self.mark(sha256).touch()
                self._claimed.add(sha256)

    def mark(self, sha256: str) -> Path:
        """Its modification time is that of the last claim."""
        return self._root / "used" / sha256

    def lists(self, alive: bool) -> Iterator[Path]:
        return (path for path in self._root.glob("claims/*") if is_locked(path) == alive)

    def claimed(self) -> set[str]:
        """By any live process."""
        found: set[str] = set()
        for path in self.lists(alive=True):
            with suppress(FileNotFoundError):
                found.update(path.read_text().split())
        return found
