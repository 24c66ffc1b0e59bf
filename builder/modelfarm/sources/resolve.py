"""From a model's name to its exact files, without downloading weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from modelfarm.core.events import Events
from modelfarm.core.graph import HubFile, HubFiles, LocalFiles
from modelfarm.store.store import Store

from .local import list_folder, require_whole
from .lock import COMMIT, Lock
from .selection import read_object, select
from .shape import Shape, shape_of

_FIRST_TIMEOUT = 30.0
# Only checking whether a known model has moved must not hold up a build on a network that swallows packets.
_RECHECK_TIMEOUT = 2.0


@dataclass(frozen=True)
class Model:
    """A model as the user names it."""

    name: str
    source: str | Path  # a Hub id or a folder
    revision: str = "main"
    ignore: tuple[str, ...] = ()
    trust_remote_code: bool = False
    special_tokens: tuple[tuple[str, str], ...] = ()  # such as ("pad_token", "[PAD]")

    @property
    def pin(self) -> str:
        return f"{self.source}@{self.revision}"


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

    def resolve(self, model: Model) -> Resolved:
        return self._folder(model, model.source) if isinstance(model.source, Path) else self._hub(model, model.source)

    def _folder(self, model: Model, folder: Path) -> Resolved:
        paths = list_folder(folder)

        def read(name: str) -> bytes:
            return paths[name].read_bytes()

        chosen = {name: paths[name] for name in select(paths, read, model.ignore, model.trust_remote_code)}
        for name, path in chosen.items():
            require_whole(name, path)
        shape = shape_of({name: path.stat().st_size for name, path in chosen.items()}, read)
        files = LocalFiles(f"{model.name}: source", chosen)
        return Resolved(model, files, shape, {"folder": folder.name}, read_object("config.json", read))

    def _commit(self, model: Model, repo: str) -> str:
        if COMMIT.fullmatch(model.revision):
            return model.revision
        if model.pin in self._lock.commits:
            return self._lock.commits[model.pin]
        from . import hub

        known: str | None = self._store.recall("commit", model.pin)
        try:
            commit = hub.resolve(repo, model.revision, _RECHECK_TIMEOUT if known else _FIRST_TIMEOUT)
        except hub.UnreachableError:
            if not known:
                raise
            self._events.noticed(f"The Hub cannot be reached: using {repo} at {known[:8]}, as last seen.")
            return known
        if commit != known:
            self._store.note(commit, "commit", model.pin)
        return commit

    def _hub(self, model: Model, repo: str) -> Resolved:
        commit = self._commit(model, repo)
        subject = ("listing", repo, commit)
        # A commit never changes, so what was read of it once serves offline.
        seen = self._store.recall(*subject)
        if seen is None:
            from . import hub

            seen = {"files": {name: asdict(file) for name, file in hub.list_files(repo, commit).items()}, "texts": {}}
        listed = {name: HubFile(**file) for name, file in seen["files"].items()}

        def read(name: str) -> bytes:
            if name not in seen["texts"]:
                from . import hub

                seen["texts"][name] = hub.read(repo, commit, name, listed[name]).decode("latin-1")
                self._store.note(seen, *subject)
            return str(seen["texts"][name]).encode("latin-1")

        chosen = {name: listed[name] for name in select(listed, read, model.ignore, model.trust_remote_code)}
        shape = shape_of({name: file.size for name, file in chosen.items()}, read)
        self._lock.commits[model.pin] = commit
        files = HubFiles(f"{model.name}: download", repo, commit, chosen)
        origin = {"hub": repo, "revision": model.revision, "commit": commit}
        return Resolved(model, files, shape, origin, read_object("config.json", read))
