"""A machine's own store with a shared one behind it. Files travel only when something needs them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

from modelfarm.core.errors import FarmError
from modelfarm.store.records import File, Record
from modelfarm.store.store import Store

from .shared import DamagedError, Shared

_PARALLEL_FILES = 4


class SharingStore(Store):
    def __init__(self, root: Path, shared: Shared) -> None:
        super().__init__(root)
        self.shared, self.met_damage = shared, False
        self._sending, self._receiving = ThreadPoolExecutor(_PARALLEL_FILES), ThreadPoolExecutor(_PARALLEL_FILES)
        self._turn = threading.Lock()
        self._transfers: dict[tuple[object, File], Future[None]] = {}
        # What the shared store has answered, since a build asks again after every step.
        self._absent_keys: set[str] = set()
        self._published_keys: set[str] = set()
        self._present: set[str] = set()
        self.damaged: set[str] = set()  # not taken from the shared store again, even if we may not remove them

    def forget(self) -> None:
        for known in (self._transfers, self._absent_keys, self._published_keys, self._present):
            known.clear()
        self.met_damage = False

    def record(self, key: str) -> Record | None:
        record = super().record(key)
        if record or key in self._absent_keys:
            return record
        if record := self.shared.record(key):
            self.adopt(record)
        else:
            self._absent_keys.add(key)
        return record

    def adopt(self, record: Record) -> None:
        """A record that the shared store has."""
        self.commit(record)
        self._published_keys.add(record.key)

    def note_shared(self, record: Record) -> None:
        """A record that a worker has just published, with its files."""
        self.adopt(record)
        self._present.update(file.sha256 for file in record.files.values())

    def exclusively(self, key: str) -> AbstractContextManager[object]:
        self._absent_keys.discard(key)  # a step is about to run, and another machine may have done it by now
        return super().exclusively(key)

    def _is_shared(self, file: File) -> bool:
        if file.sha256 not in self._present and file.sha256 not in self.damaged and self.shared.has(file):
            self._present.add(file.sha256)
        return file.sha256 in self._present

    def offers(self, record: Record) -> bool:
        return all(self.has(f) or (not f.elsewhere and self._is_shared(f)) for f in record.files.values())

    def _once(self, pool: ThreadPoolExecutor, move: Callable[[File], None], file: File) -> Future[None]:
        with self._turn:
            if (pool, file) not in self._transfers:
                self._transfers[pool, file] = pool.submit(move, file)
            return self._transfers[pool, file]

    def _finish(self, pool: ThreadPoolExecutor, transfers: dict[File, Future[None]]) -> None:
        for file, transfer in transfers.items():
            transfer.exception()  # waits
            self._transfers.pop((pool, file), None)
        for transfer in transfers.values():
            transfer.result()

    def bring(self, files: Iterable[File], wait: bool = True) -> bool:
        absent = (file for file in files if not file.elsewhere and not self.has(file))
        transfers = {file: self._once(self._receiving, self._receive, file) for file in absent}
        if not wait and not all(transfer.done() for transfer in transfers.values()):
            return False
        self._finish(self._receiving, transfers)
        return True

    def _receive(self, file: File) -> None:
        partial = self.root / "downloads" / file.sha256
        partial.parent.mkdir(exist_ok=True)
        with self.exclusively(partial.name):
            if self.has(file):
                return
            try:
                self.shared.download(file, partial)
            except DamagedError:
                self.met_damage = True
                self.damaged.add(file.sha256)
                raise
            self.absorb(partial, file.sha256)

    def send(self, files: Iterable[File]) -> None:
        self._finish(self._sending, {file: self._once(self._sending, self._send, file) for file in files})

    def _send(self, file: File) -> None:
        if self._is_shared(file):
            return
        if not self.has(file):
            self.met_damage = not file.elsewhere or self.met_damage
            raise FarmError(f"{self.path(file)} was changed or removed during the build.\nBuild again.")
        self.shared.upload(file, self.path(file))
        if not self.has(file):
            self.shared.remove(file)
            raise FarmError(f"{self.path(file)} changed while it was sent.\nBuild again.")
        self._present.add(file.sha256)

    def publish(self, record: Record) -> Record:
        """Files first, the record last. Of a step that ran twice, the first result is returned."""
        self.send(record.files.values())
        first = self.shared.commit(record)
        self._published_keys.add(record.key)
        return record if first.content == record.content else first

    def fill_in(self, record: Record) -> None:
        """For a result of an earlier build. Even without its files, its record keeps later steps cached."""
        if record.key in self._published_keys:
            return
        first = self.shared.record(record.key)
        if (not first or first.content == record.content) and self.holds(record):
            self.send(record.files.values())
        if not first:
            self.shared.commit(record)
        self._published_keys.add(record.key)
