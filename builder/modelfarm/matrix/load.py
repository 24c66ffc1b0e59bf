"""From a matrix document to the cells that it asks for."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from modelfarm.core.errors import UsageError
from modelfarm.core.graph import Toolchain
from modelfarm.core.suggest import suggestion
from modelfarm.sources.model import HUB_ID, Model
from modelfarm.toolchains.table import default_toolchain, derive, shipped_toolchains

from .document import Document, Place
from .entries import Exclusion, ModelEntry, Surroundings, Target, ToolchainEntry, as_list, read_entry, usable_name

MOST_CELLS = 10_000
LICENCE_KEYS = ("accept_nvidia_licence", "accept_nvidia_license")
SECTIONS = ("models", "targets", "exclude", "toolchains", *LICENCE_KEYS)

Formats = Mapping[str, type[Target]]


def cell_name(target: Target) -> str:
    """Depends on this cell alone, so that adding a target renames no other."""
    return "-".join(filter(None, [target.format, target.precision, target.toolchain, *target.variant()]))


@dataclass(frozen=True)
class Request:
    """A cell before it is planned."""

    model: Model
    target: Target
    toolchain: Toolchain

    @cached_property
    def id(self) -> str:
        return f"{self.model.name}/{cell_name(self.target)}"


@dataclass(frozen=True)
class Matrix:
    models: list[Model]
    toolchains: dict[str, Toolchain]
    requests: list[Request]
    accepts_nvidia_licence: bool

    def only(self, patterns: Sequence[str]) -> list[Request]:
        """A pattern may match a cell's id, its model, or the part after the slash."""
        chosen = set()
        for pattern in patterns or ["*"]:
            ids = {r.id for r in self.requests if any(_like(name, pattern) for name in (r.id, *r.id.split("/")))}
            if not ids:
                raise UsageError(
                    f"--only {pattern} matches no cell.\n`modelfarm plan` lists them, as {self.requests[0].id}."
                )
            chosen |= ids
        return [request for request in self.requests if request.id in chosen]


def _like(name: str, pattern: str) -> bool:
    return name.lower() == pattern.lower() or fnmatchcase(name.lower(), pattern.lower())


class _Reader:
    def __init__(self, document: Document, formats: Formats, runtime: str) -> None:
        self._document, self._formats, self._mistake = document, formats, document.mistake
        self._runtime = runtime
        self._toolchains = dict(shipped_toolchains())
        self._context = Surroundings(document.folder)

    def read(self) -> Matrix:
        data = self._document.data
        if not isinstance(data, dict):
            raise UsageError(f"{self._document.name} is not a matrix.\nIt needs the lists `models` and `targets`.")
        for key in data.keys() - set(SECTIONS):
            self._mistake((key,), f"unknown key `{key}`. {suggestion(key, SECTIONS)}")
        for key in ("models", "targets"):
            if not data.get(key):
                self._mistake((key,), f"`{key}` is missing or empty. List at least one.")
        self._own_toolchains(data.get("toolchains", {}))
        models, targets = self.models(), self._targets()
        if len(models) * len(targets) > MOST_CELLS:
            raise self._too_many()
        exclusions, accepted = self._exclusions(models), any(map(self._is_true, LICENCE_KEYS))
        self._document.raise_mistakes()
        requests = [Request(model, *target) for model in models for target in targets]
        requests = [request for request in requests if not any(self._excludes(e, request) for e in exclusions)]
        if not requests:
            raise UsageError(f"{self._document.name}: `exclude` removes every cell.\nNarrow it.")
        return Matrix(models, self._toolchains, requests, accepted)

    def _is_true(self, key: str) -> bool:
        try:
            return key in self._document.data and TypeAdapter(bool).validate_python(self._document.data[key])
        except ValidationError:
            self._mistake((key,), f"`{key}` must be true or false.")
            return False

    def _too_many(self) -> UsageError:
        return UsageError(f"{self._document.name} has more than {MOST_CELLS} cells.\nSplit it into several files.")

    def _section(self, key: str) -> Iterator[tuple[Place, Any]]:
        entries = self._document.data.get(key, [])
        for index, entry in enumerate(as_list(entries)):
            yield ((key, index) if isinstance(entries, list) else (key,)), entry

    def _own_toolchains(self, section: Any) -> None:
        if not isinstance(section, dict):
            self._mistake(("toolchains",), "`toolchains` maps each name to its settings.")
            return
        bases = shipped_toolchains()
        for name, data in section.items():
            place = ("toolchains", name)
            if name in self._toolchains or not re.fullmatch(r"\w[\w.-]*", name):
                self._mistake(place, f"`{name}` is taken or is not a plain word. Choose another name.")
            elif entry := read_entry(self._document, ToolchainEntry, data, place, self._context):
                settings = entry.model_dump(exclude={"extends"}, exclude_unset=True)
                if entry.extends not in bases:
                    self._mistake(
                        (*place, "extends"), f"cannot extend `{entry.extends}`. {suggestion(entry.extends, bases)}"
                    )
                    continue
                allowed = ["env", *bases[entry.extends].row.get("settings", ())]
                for key in settings.keys() - set(allowed):
                    self._mistake((*place, key), f"{entry.extends} has no `{key}`. {suggestion(key, allowed)}")
                if entry.path:
                    settings["path"] = str(self._context.path(entry.path).resolve())
                if entry.python and "/" in entry.python:
                    settings["python"] = str(self._context.path(entry.python))
                self._toolchains[name] = derive(name, bases[entry.extends], settings)

    def _located(self, typed: str, as_id: str) -> str | Path:
        """A folder that holds a model wins over a Hub id that is spelt alike."""
        folder = self._context.path(typed)
        is_here = any(os.path.exists(folder / name) for name in ("config.json", "adapter_config.json"))
        return typed if HUB_ID.fullmatch(as_id) and not is_here else folder.resolve()

    def models(self) -> list[Model]:
        models: dict[str, Model] = {}
        for place, data in self._section("models"):
            data = {"source": data} if isinstance(data, str) else data
            if isinstance(data, dict) and (split := next((key for key in data if "/" in key), None)):
                self._mistake((*place, split), f"`{split}` is cut off at a comma or colon. Put the name in quotes.")
                continue
            if not (entry := read_entry(self._document, ModelEntry, data, place, self._context)):
                continue
            folder, source = self._context.path(entry.source), self._located(entry.source, entry.source)
            if entry.revision and isinstance(source, Path):
                self._mistake((*place, "revision"), f"{entry.source} is a folder, which has no `revision`. Remove it.")
            try:
                name = usable_name(entry.name or (folder.name if folder.name != ".." else folder.resolve().name))
            except ValueError as error:
                self._mistake(place, str(error))
                continue
            model = Model(
                name,
                source,
                entry.revision or "main",
                tuple(entry.ignore),
                entry.trust_remote_code,
                tuple(sorted(entry.special_tokens.items())),
                entry.base and self._located(entry.base, entry.base.partition("@")[0]),
            )
            # Some filesystems ignore case.
            if models.setdefault(name.lower(), model) != model:
                self._mistake(place, f"two models are named `{name}`. Give one another `name`.")
        return list(models.values())

    def _targets(self) -> list[tuple[Target, Toolchain]]:
        targets: dict[str, tuple[Target, Toolchain]] = {}
        points = 0
        for place, data in self._section("targets"):
            if not isinstance(data, dict):
                self._mistake(place, "a target is a mapping, such as {format: gguf, precision: Q4_K_M}.")
                continue
            axes = {key: list(enumerate(as_list(value))) for key, value in data.items()}
            for key in (key for key, values in axes.items() if not values):
                self._mistake((*place, key), f"`{key}` is an empty list, which gives no cells. Add a value.")
            if (points := points + math.prod(map(len, axes.values()))) > MOST_CELLS:
                raise self._too_many()
            for point in itertools.product(*axes.values()):
                within = {key: index for key, (index, _) in zip(axes, point, strict=True)}
                if found := self._target(place, {key: axes[key][index][1] for key, index in within.items()}, within):
                    cell = cell_name(found[0])
                    if targets.setdefault(cell, found)[0].meaning() != found[0].meaning():
                        self._mistake(place, f"{cell} is asked for twice, with different options. Keep one.")
        return list(targets.values())

    def _target(self, place: Place, values: dict[str, Any], within: dict[str, int]) -> tuple[Target, Toolchain] | None:
        def mistake(key: str, message: str) -> None:
            self._mistake((*place, key, within.get(key, -1)), message)

        typed = str(values.get("format", "")).lower()
        if typed not in self._formats:
            if typed:
                mistake("format", f"unknown format `{values['format']}`. {suggestion(typed, self._formats)}")
            else:
                mistake("format", f"this target has no `format`. {suggestion('', self._formats)}")
            return None
        kind = self._formats[typed]
        values = {**values, "format": typed}
        valid = True
        if isinstance(precision := values.get("precision"), str):
            values["precision"] = kind.precisions.get(precision.upper(), precision)
            if precision.upper() not in kind.precisions:
                valid = False
                mistake(
                    "precision",
                    f"{typed} has no precision `{precision}`. {suggestion(precision, kind.precisions.values())}",
                )
        offered = {name: t for name, t in self._toolchains.items() if t.backend == kind.backend}
        default = default_toolchain(kind.backend, self._runtime).name
        name = str(values.get("toolchain", default))
        if name not in offered:
            valid = False
            mistake("toolchain", f"{typed} has no toolchain `{name}`. {suggestion(name, offered)}")
        target = read_entry(
            self._document,
            kind,
            {**values, "toolchain": None if name == default else name},
            place,
            self._context,
            within,
        )
        if not (target and valid):
            return None
        if conflict := target.conflict(offered[name]):
            mistake("precision", conflict)
        return target, offered[name]

    def _exclusions(self, models: list[Model]) -> list[Exclusion]:
        """A misspelt exclusion would quietly build what the user meant to leave out."""
        known = {
            "model": [name for model in models for name in (model.name, str(model.source))],
            "format": list(self._formats),
            "precision": [name for kind in self._formats.values() for name in kind.precisions],
            "toolchain": list(self._toolchains),
        }
        exclusions = []
        for place, data in self._section("exclude"):
            if exclusion := read_entry(self._document, Exclusion, data, place, self._context):
                exclusions.append(exclusion)
                for key, patterns in exclusion:
                    for pattern in patterns:
                        if known[key] and not any(_like(name, pattern) for name in known[key]):
                            self._mistake(
                                (*place, key), f"no {key} matches `{pattern}`. {suggestion(pattern, known[key])}"
                            )
        return exclusions

    @staticmethod
    def _excludes(exclusion: Exclusion, request: Request) -> bool:
        target = request.target
        names = {
            "model": [request.model.name, str(request.model.source)],
            "format": [target.format],
            "precision": [typed for typed, name in target.precisions.items() if name == target.precision],
            "toolchain": [request.toolchain.name],
        }
        return all(
            any(_like(name, pattern) for name in names[key] for pattern in patterns)
            for key, patterns in exclusion
            if patterns
        )


def load_matrix(document: Document, formats: Formats, runtime: str) -> Matrix:
    return _Reader(document, formats, runtime).read()


def load_models(document: Document) -> list[Model]:
    models = _Reader(document, {}, "").models()
    document.raise_mistakes()
    return models
