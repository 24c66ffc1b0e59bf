"""What must hold of a killed build, and of the one that resumes it."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from modelfarm.store.hashes import sha256_of
from modelfarm.store.ownership import CHECKSUMS, MANIFEST


class SoakError(Exception):
    """A promise was broken."""


def require(held: object, fault: str) -> None:
    if not held:
        raise SoakError(fault)


def visible(out: Path) -> dict[str, Path]:
    paths = (Path(folder, name) for folder, _, names in os.walk(out) for name in names)
    in_cells = (path for path in paths if path.parent != out)  # the report lies at the top
    return {name: path for path in in_cells if "/.modelfarm-" not in (name := path.relative_to(out).as_posix())}


def _fingerprint(path: Path) -> str:
    if path.name != MANIFEST:
        return sha256_of(path)
    manifest = json.loads(path.read_bytes())  # its times and peaks vary
    return json.dumps([manifest["files"], manifest["verdict"]["status"]])


def cells_in(out: Path) -> dict[str, dict[str, str]]:
    cells: dict[str, dict[str, str]] = {}
    for name, path in visible(out).items():
        model, cell, file = name.split("/", 2)
        cells.setdefault(f"{model}/{cell}", {})[file] = _fingerprint(path)
    return cells


@dataclass(frozen=True)
class Export:
    cells: dict[str, dict[str, str]]
    sizes: dict[str, int]

    @classmethod
    def read(cls, out: Path) -> Export:
        return cls(cells_in(out), {name: path.stat().st_size for name, path in visible(out).items()})


def write_earlier_export(out: Path, like: Path) -> None:
    """The same names, with other contents in every file."""
    for path in like.glob(f"*/*/{MANIFEST}"):
        manifest, folder = json.loads(path.read_bytes()), out / path.parent.relative_to(like)
        for file in manifest["files"]:
            (earlier := folder / file["name"]).parent.mkdir(parents=True, exist_ok=True)
            earlier.write_bytes(b"earlier" + bytes(file["size"]))
            file |= {"sha256": sha256_of(earlier), "size": earlier.stat().st_size}
        (folder / CHECKSUMS).write_text("".join(f"{file['sha256']}  {file['name']}\n" for file in manifest["files"]))
        (folder / MANIFEST).write_text(json.dumps(manifest))


def require_whole_files(out: Path, exports: Sequence[Export]) -> None:
    """Quick enough to ask all the time while a build runs."""
    for name, path in visible(out).items():
        with suppress(FileNotFoundError):
            sizes = [export.sizes.get(name) for export in exports]
            require(path.name == MANIFEST or path.stat().st_size in sizes, f"{name} was seen partly written")


def require_unmixed(out: Path, exports: Sequence[Export]) -> None:
    """Only while one export replaces another may a folder lack files, and then it lacks its manifest."""
    for cell, files in cells_in(out).items():
        whole = [export.cells[cell] for export in exports]
        in_transit = len(exports) > 1 and MANIFEST not in files and any(files.items() <= w.items() for w in whole)
        require(files in whole or in_transit, f"{cell} is partial, or mixes two builds")


def finished_steps(store: Path) -> set[tuple[str, int]]:
    """A step that runs again writes its record anew."""
    return {(path.stem, path.stat().st_mtime_ns) for path in store.glob("records/*.json")}
