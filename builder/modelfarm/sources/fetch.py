"""Bring a Hub model's files into the store."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor

from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events
from modelfarm.core.graph import HubFiles
from modelfarm.core.keys import digest_of
from modelfarm.core.units import show_size
from modelfarm.store.records import File
from modelfarm.store.store import Store

_PARALLEL_FILES = 4


def fetch(source: HubFiles, store: Store, events: Events, cancelled: threading.Event) -> dict[str, File]:
    from . import hub

    received, total = dict.fromkeys(source.files, 0), source.needs.output
    (store.root / "downloads").mkdir(exist_ok=True)

    def already_here(name: str) -> File | None:
        listed = source.files[name]
        if listed.sha256 and store.has(File(listed.sha256, listed.size)):
            return File(listed.sha256, listed.size)
        if path := hub.cached_copy(source.repo, source.commit, name):
            cached = store.refer_to(path)
            return cached if hub.is_genuine(listed, path, cached.sha256) else None
        return None

    def fetch_one(name: str) -> File:
        def advanced(count: int) -> None:
            if cancelled.is_set():
                raise FarmError("interrupted")
            received[name] += count
            done = sum(received.values())
            events.progressed(source.label, done / total, f"{show_size(done)} of {show_size(total)}")

        listed = source.files[name]
        if present := already_here(name):
            advanced(listed.size)
            return present
        partial = store.root / "downloads" / digest_of([source.repo, source.commit, name])
        with store.exclusively(partial.name):
            return store.absorb(partial, hub.download(source.repo, source.commit, name, listed, partial, advanced))

    with ThreadPoolExecutor(_PARALLEL_FILES) as pool:
        return dict(zip(source.files, pool.map(fetch_one, source.files), strict=True))
