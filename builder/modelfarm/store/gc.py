"""Free a store's space: what killed builds left, and what has not been used for longest."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from modelfarm.core.files import TEMPORARY, locked

from .runs import dead_runs
from .store import Store

# A temporary file is renamed within moments, unless its writer was killed.
_ABANDONED_SECONDS = 600
_OURS = {
    "files/*/*": re.compile(r"[0-9a-f]{64}"),
    "downloads/*": re.compile(r"[0-9a-f]{64}"),
    "logs/*": re.compile(r".*-[0-9a-f]{6}\.log"),
    "hashes/*": re.compile(r"[0-9a-f]{32}\.json"),
}


@dataclass(frozen=True)
class Entry:
    path: Path
    own: int  # bytes that removing it frees
    shared: int  # bytes that an export holds too, through a hard link
    used: float


@dataclass
class Sweep:
    leftovers: list[Entry] = field(default_factory=list)
    removed: list[Entry] = field(default_factory=list)
    in_use: list[Entry] = field(default_factory=list)
    kept: list[Entry] = field(default_factory=list)


def own_bytes(entries: list[Entry]) -> int:
    return sum(entry.own for entry in entries)


def _entry(path: Path, mark: Path | None = None) -> Iterator[Entry]:
    """Nothing, if a build has just moved it."""
    with suppress(FileNotFoundError):
        status = path.lstat()
        used = mark.stat().st_mtime if mark and mark.exists() else status.st_mtime
        shared = status.st_size if status.st_nlink > 1 else 0
        yield Entry(path, status.st_size - shared, shared, used)


def _inside(store: Store, pattern: str) -> list[Path]:
    """A link that someone put into the store is not followed."""
    return [path for path in store.root.glob(pattern) if path.resolve() == path]


def _leftovers(store: Store) -> Iterator[Entry]:
    for run in dead_runs(store):
        paths = (Path(folder, name) for folder, _, names in os.walk(run.folder) for name in names)
        yield Entry(run.folder, own_bytes([entry for path in paths for entry in _entry(path)]), 0, 0)
    for path in store.use.lists(alive=False):
        yield from _entry(path)
    for folder in (".", "files/*", "hashes", "notes", "records"):
        for path in _inside(store, f"{folder}/{TEMPORARY}"):
            yield from (entry for entry in _entry(path) if time.time() - entry.used > _ABANDONED_SECONDS)


def _contents(store: Store) -> list[Entry]:
    """Least recently used first. Records stay: they are small, and keep later steps cached."""
    paths = [path for pattern, name in _OURS.items() for path in _inside(store, pattern) if name.fullmatch(path.name)]
    entries = [entry for path in paths if path.is_file() for entry in _entry(path, store.use.mark(path.name))]
    return sorted(entries, key=lambda entry: entry.used)


def sweep(store: Store, older_than: float | None = None, max_size: int | None = None, dry_run: bool = False) -> Sweep:
    """`older_than` is in seconds. `max_size` counts only the bytes that the store alone holds."""
    with store.exclusively("runs"), store.use.paused(), ExitStack() as downloads:
        found, claimed = Sweep(list(_leftovers(store))), store.use.claimed()
        contents, now = _contents(store), time.time()
        size = own_bytes(contents)
        for entry in contents:
            kind, name = entry.path.parent.name, entry.path.name
            if kind == "downloads":
                busy = not downloads.enter_context(locked(store.lock(name), wait=False))
            else:
                busy = name in claimed or (kind in ("logs", "hashes") and bool(claimed))
            too_old = older_than is not None and now - entry.used >= older_than
            too_much = max_size is not None and size > max_size and entry.own > 0
            if busy:
                found.in_use.append(entry)
            elif too_old or too_much:
                found.removed.append(entry)
                size -= entry.own
            else:
                found.kept.append(entry)
        for entry in () if dry_run else (*found.leftovers, *found.removed):
            if entry.path.is_dir():
                shutil.rmtree(entry.path, ignore_errors=True)
            else:
                entry.path.unlink(missing_ok=True)
                store.use.mark(entry.path.name).unlink(missing_ok=True)
    return found
