"""Which files in a cell's folder are ours to replace."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from modelfarm.core.errors import FarmError
from modelfarm.core.files import read_json

MANIFEST = "manifest.json"
CHECKSUMS = "SHA256SUMS"
# Lists the old files and the new while one export gives way to another, and the folder has no manifest.
JOURNAL = ".modelfarm-unfinished.json"

Owned = dict[str, set[str]]  # each name, and the checksums that we have written under it


def in_the_way(path: Path) -> FarmError:
    what = "is a link, which an export does not follow" if path.is_symlink() else "is in the way"
    return FarmError(f"{path} {what}, and modelfarm did not write it.\nMove it, or choose another --out.")


def _stays_inside(name: str) -> bool:
    return not (path := PurePosixPath(name)).is_absolute() and bool(path.parts) and ".." not in path.parts


def require_plain_names(names: Iterable[str]) -> None:
    for name in names:
        first = name.partition("/")[0].casefold()
        if not _stays_inside(name) or first.startswith(".modelfarm-") or first in (MANIFEST, CHECKSUMS.casefold()):
            raise FarmError(f"a file named {name} cannot be exported.\nLeave it out of the model with `ignore`.")


def obstruction(base: Path, name: str, ours: Container[str] = ()) -> Path | None:
    """The first folder on the way from `base` to `name` that is a link, or a file of the user's."""
    for parent in reversed(PurePosixPath(name).parents[:-1]):
        if (path := base / parent).is_symlink() or (path.is_file() and str(parent) not in ours):
            return path
    return None


def _listed(path: Path) -> list[tuple[str, str]]:
    if not os.path.lexists(path):
        return []
    content: Any = read_json(path) if path.is_file() else None
    try:
        if content["modelfarm"]:
            return [(str(file["name"]), str(file["sha256"])) for file in content["files"]]
    except (KeyError, TypeError):
        pass
    raise in_the_way(path)


def owned_files(folder: Path) -> Owned:
    """What earlier exports wrote here, finished or not. A manifest can be edited, so it cannot claim a file outside."""
    owned: Owned = {}
    for name, sha256 in (*_listed(folder / MANIFEST), *_listed(folder / JOURNAL)):
        if _stays_inside(name) and not obstruction(folder, name):
            owned.setdefault(name, set()).add(sha256)
    return owned
