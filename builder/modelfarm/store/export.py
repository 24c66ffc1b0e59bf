"""Put a cell's files, checksums and manifest into its folder, without ever destroying what we did not write."""

from __future__ import annotations

import contextlib
import fcntl
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from modelfarm.core.errors import FarmError
from modelfarm.core.files import flush_to_disk, read_json, replacing, write_json, write_text

from .records import File
from .store import Store

MANIFEST = "manifest.json"
CHECKSUMS = "SHA256SUMS"
# Small files, such as configs, are the ones that people edit.
_WORTH_LINKING = 1 << 16
_FICLONE = 0x40049409


def _clone_link_or_copy(source: Path, target: Path, may_link: bool) -> None:
    with contextlib.suppress(OSError), source.open("rb") as original, target.open("wb") as clone:
        fcntl.ioctl(clone, _FICLONE, original.fileno())
        return
    target.unlink(missing_ok=True)
    # A second link would let an edit of one export change another. The store notices edits of its own file.
    if may_link and source.stat().st_nlink == 1:
        with contextlib.suppress(OSError):
            target.hardlink_to(source)
            return
    shutil.copyfile(source, target)
    flush_to_disk(target)


def _previous_files(folder: Path) -> dict[str, str]:
    """The checksums of what an earlier export wrote here."""
    previous = read_json(folder / MANIFEST)
    if isinstance(previous, dict) and "modelfarm" in previous:
        return {file["name"]: file["sha256"] for file in previous["files"]}
    for name in (MANIFEST, CHECKSUMS):
        if (folder / name).exists():
            raise _in_the_way(folder / name)
    return {}


def _in_the_way(path: Path) -> FarmError:
    return FarmError(f"{path} is in the way, and modelfarm did not write it.\nMove it, or choose another --out.")


def export(store: Store, folder: Path, files: Mapping[str, File], manifest: dict[str, Any]) -> list[str]:
    """Returns what the user should be told."""
    folder.mkdir(parents=True, exist_ok=True)
    previous, notices = _previous_files(folder), []
    stale = {name: file for name, file in files.items() if not store.hashes.matches(folder / name, file.sha256)}
    for name in stale:
        if (folder / name).exists() and name not in previous:
            raise _in_the_way(folder / name)
    for name, file in stale.items():
        path, kept = folder / name, store.path(file)
        with replacing(path) as temporary:
            _clone_link_or_copy(kept, temporary, may_link=not file.elsewhere and file.size > _WORTH_LINKING)
            if path.exists() and (found := store.hashes.sha256(path)) != previous[name]:
                aside = path.rename(path.with_name(f"{path.name}.edited-{found[:8]}"))
                notices.append(f"{path} was edited after its export, and is kept as {aside.name}.")
        for written in (kept, path):
            store.hashes.remember(written, file.sha256)
    for path in list(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if name in previous.keys() - files.keys() and store.hashes.matches(path, previous[name]):
            path.unlink()
    if read_json(folder / MANIFEST) != manifest:
        write_json(folder / MANIFEST, manifest)
    checksums = "".join(f"{file.sha256}  {name}\n" for name, file in files.items())
    if not (folder / CHECKSUMS).exists() or (folder / CHECKSUMS).read_bytes() != checksums.encode():
        write_text(folder / CHECKSUMS, checksums)
    return notices
