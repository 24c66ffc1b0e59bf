"""From a model's name to its exact files, without downloading weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events
from modelfarm.core.graph import HubFiles, LocalFiles
from modelfarm.store.store import Store

from .adapter import base_of, is_adapter
from .findings import RefusedError, errors_among
from .listing import Listing, Listings
from .local import Folder
from .lock import COMMIT, Lock
from .model import Model as Model
from .remembered import Diagnosis, diagnosis_of
from .repository import Repository
from .selection import not_ignored
from .shape import Shape

_FIRST_TIMEOUT = 30.0
# Only checking whether a known model has moved must not hold up a build on a network that swallows packets.
_RECHECK_TIMEOUT = 2.0


@dataclass(frozen=True)
class Resolved:
    """A model's exact files, and the small ones among them that steps are given in another form."""

    model: Model
    stored: LocalFiles | HubFiles
    shape: Shape
    origin: dict[str, str]
    config: Mapping[str, Any]  # config.json as converters are given it
    mended: Mapping[str, bytes] = field(default_factory=dict)  # for every step
    # For converters only: the same meaning, in words that transformers 4 and 5 both read.
    portable: Mapping[str, bytes] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what the user is told of the mending
    adapter: LocalFiles | HubFiles | None = None  # a LoRA adapter; `stored` is then its base

    @property
    def has_own_code(self) -> bool:
        names = self.stored.paths if isinstance(self.stored, LocalFiles) else self.stored.files
        return any(name.endswith(".py") for name in names)


class Resolver:
    def __init__(self, store: Store, lock: Lock, events: Events) -> None:
        self._store, self._lock, self._events = store, lock, events

    def examine(self, model: Model) -> tuple[Diagnosis, Listings]:
        listing, adapter = self._open(model.source, model.revision), None
        if is_adapter(not_ignored(listing.sizes, model.ignore)):
            base, revision = base_of(model, listing.read)
            self._lock.release_with(model.pin, f"{base}@{revision}")
            try:
                listing, adapter = self._open(base, revision), listing
            except FarmError as error:
                raise type(error)(f"the adapter's base cannot be had: {error}") from None
        elif model.base:
            raise FarmError("it has a `base`, but is not an adapter.\nRemove `base`, or check `ignore`.")
        return diagnosis_of(model, listing, adapter, self._store), Listings(listing, adapter)

    def resolve(self, model: Model) -> Resolved:
        found, listings = self.examine(model)
        if errors_among(found.findings):
            raise RefusedError(*found.findings)
        assert found.shape
        adapter = listings.adapter
        return Resolved(
            model,
            listings.whole.files(f"{model.name}'s base" if adapter else model.name, found.files),
            found.shape,
            listings.origin,
            found.config,
            found.mended,
            found.portable,
            tuple(finding.cause for finding in found.findings),
            adapter.files(model.name, found.adapter_files) if adapter else None,
        )

    def _open(self, source: str | Path, revision: str) -> Listing:
        if isinstance(source, Path):
            return Folder(source)
        commit = self._commit(source, revision)
        repository = Repository(self._store, source, revision, commit)
        self._lock.pin(f"{source}@{revision}", commit)
        return repository

    def _commit(self, repo: str, revision: str) -> str:
        if COMMIT.fullmatch(revision):
            return revision
        if (pin := f"{repo}@{revision}") in self._lock.commits:
            return self._lock.commits[pin]
        from . import hub

        known: str | None = self._store.recall("commit", pin)
        try:
            commit = hub.resolve(repo, revision, _RECHECK_TIMEOUT if known else _FIRST_TIMEOUT)
        except hub.UnreachableError:
            if not known:
                raise
            self._events.noticed(f"The Hub cannot be reached: using {repo} at {known[:8]}, as last seen.")
            return known
        if commit != known:
            self._store.note(commit, "commit", pin)
        return commit
