"""One commit of a model on the Hub. A commit never changes, so what was read of it once serves offline."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import HubFile, HubFiles
from modelfarm.store.records import File
from modelfarm.store.store import Store


class Repository:
    def __init__(self, store: Store, repo: str, revision: str, commit: str) -> None:
        self._store, self._repo, self._commit, self._noting = store, repo, commit, threading.Lock()
        if seen := store.recall("listing", repo, commit):
            self._files = {name: HubFile(**file) for name, file in seen["files"].items()}
        else:
            from . import hub

            self._files = hub.list_files(repo, commit)
            self._note()
        self.sizes = {name: file.size for name, file in self._files.items()}
        self.origin, self.place = {"hub": repo, "revision": revision, "commit": commit}, f"{repo}@{commit}"

    def _note(self) -> None:
        with self._noting:
            files = {name: asdict(file) for name, file in self._files.items()}
            self._store.note({"files": files}, "listing", self._repo, self._commit)

    def version(self) -> object:
        return self._commit

    def _stored(self, name: str) -> Path | None:
        listed = self._files[name]
        file = File(listed.sha256 or "", listed.size)
        return self._store.path(file) if file.sha256 and self._store.has(file) else None

    def read(self, name: str) -> bytes:
        if path := self._stored(name):
            return path.read_bytes()
        from . import hub

        listed = self._files[name]
        content = hub.read(self._repo, self._commit, name, listed)
        kept = self._store.keep(content)
        if not hub.is_genuine(listed, self._store.path(kept), kept.sha256):
            raise FarmError(f"{name} arrived with another checksum than the Hub lists.\nTry again.")
        # By this checksum the download finds the file in the store.
        self._files[name] = replace(listed, sha256=kept.sha256)
        self._note()
        return content

    def part(self, name: str, start: int, count: int) -> bytes:
        if path := self._stored(name):
            with path.open("rb") as file:
                file.seek(start)
                return file.read(count)
        from .ranges import read_range

        return read_range(self._repo, self._commit, name, start, min(count, self.sizes[name] - start))

    def files(self, label: str, names: Iterable[str]) -> HubFiles:
        return HubFiles(f"{label}: download", self._repo, self._commit, {name: self._files[name] for name in names})
