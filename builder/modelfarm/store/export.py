"""Put a cell's files, checksums and manifest into its folder, without ever destroying what we did not write.

A new folder appears whole, by one rename. In an existing one, all old files go before the first new one comes. The
manifest and the largest file go first and come last, so what a kill leaves neither loads nor looks finished.
"""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from modelfarm.core.errors import FarmError
from modelfarm.core.files import (
    TEMPORARY,
    flush_to_disk,
    locked_folder,
    must_not_be_linked,
    read_json,
    replacing,
    temporary_name,
)

from .ownership import CHECKSUMS, JOURNAL, MANIFEST, Owned, in_the_way, obstruction, owned_files, require_plain_names
from .records import File
from .store import Store

# Small files, such as configs, are the ones that people edit.
_WORTH_LINKING = 1 << 16
_FICLONE = 0x40049409


def _clone_link_or_copy(source: Path, target: Path, most_links: int) -> None:
    with suppress(OSError), source.open("rb") as original, target.open("wb") as clone:
        fcntl.ioctl(clone, _FICLONE, original.fileno())
        return
    target.unlink(missing_ok=True)
    if source.stat().st_nlink < most_links:
        with suppress(OSError):
            target.hardlink_to(source)
            if target.stat().st_nlink <= most_links:  # another build may have been as fast
                return
            target.unlink()
    shutil.copyfile(source, target)
    flush_to_disk(target)


def _stage(store: Store, file: File, target: Path, present: Path | None) -> None:
    """`present` is an earlier export of the same file, which is about to go."""
    source = present or store.path(file)
    # A link from a second export would let an edit of one change the other. The store notices edits of its own file.
    may_link = not file.elsewhere and file.size > _WORTH_LINKING and not must_not_be_linked(target.name)
    most_links = 3 if present else 2 if may_link else 0
    sound = store.hashes.matches(source, file.sha256)
    if sound:
        with replacing(target) as temporary:
            _clone_link_or_copy(source, temporary, most_links)
    if not sound or not (target.samefile(source) or store.hashes.matches(source, file.sha256)):
        raise FarmError(f"{source} changed during the build.\nBuild again.")


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)
        flush_to_disk(temporary)


def _checksums(files: Mapping[str, File]) -> bytes:
    """As sha256sum writes them: a line whose name has escapes starts with a backslash."""
    lines = (f"{file.sha256}  {name}" for name, file in files.items())
    escaped = (line.replace("\\", "\\\\").replace("\n", "\\n") for line in lines)
    return os.fsencode("".join(("\\" if "\\" in line else "") + line + "\n" for line in escaped))


def _remove_leftovers(folder: Path) -> None:
    for path in (*folder.parent.glob(TEMPORARY), *folder.glob(TEMPORARY)):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _withdraw(store: Store, folder: Path, owned: Owned) -> list[str]:
    notices = []
    present = [name for name in owned if (folder / name).is_file() and not (folder / name).is_symlink()]
    # All are read first: that can take long, and the folder is still whole.
    found = {name: store.hashes.sha256(folder / name) for name in present}
    for name in (MANIFEST, CHECKSUMS):
        (folder / name).unlink(missing_ok=True)
    for name in sorted(present, key=lambda name: -(folder / name).stat().st_size):
        path = folder / name
        if found[name] in owned[name]:
            path.unlink()
        else:
            names = (f"{path}.edited-{found[name][:8]}{f'-{n}' if n else ''}" for n in itertools.count())
            aside = path.rename(next(free for free in names if not os.path.lexists(free)))
            notices.append(f"{path} was edited after its export, and is kept as {aside.name}.")
    for parent in sorted({parent for name in owned for parent in PurePosixPath(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # it holds the user's files
            (folder / parent).rmdir()
    return notices


def _swap(store: Store, folder: Path, staged: Path, files: Mapping[str, File], owned: Owned) -> list[str]:
    listing = [(name, sha256) for name, known in owned.items() for sha256 in known]
    listing += [(name, file.sha256) for name, file in files.items()]
    journal = {"modelfarm": "unfinished", "files": [{"name": name, "sha256": sha256} for name, sha256 in listing]}
    _write(folder / JOURNAL, json.dumps(journal).encode())
    notices = _withdraw(store, folder, owned_files(folder))
    for name in (*sorted(files, key=lambda name: files[name].size), CHECKSUMS, MANIFEST):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).replace(folder / name)
    (folder / JOURNAL).unlink()
    return notices


def _update(store: Store, folder: Path, files: Mapping[str, File], manifest: dict[str, Any]) -> list[str]:
    owned, checksums, notices = owned_files(folder), _checksums(files), []
    texts = {CHECKSUMS: checksums, MANIFEST: f"{json.dumps(manifest, indent=2)}\n".encode()}
    listed = (folder / CHECKSUMS).is_file() and (folder / CHECKSUMS).read_bytes() == checksums
    right = {name for name, file in files.items() if store.hashes.matches(folder / name, file.sha256)}
    if listed and right == files.keys() == owned.keys() and not (folder / JOURNAL).exists():
        if read_json(folder / MANIFEST) != manifest:
            _write(folder / MANIFEST, texts[MANIFEST])
        return []
    for name in (*files, *texts):
        path, ours = folder / name, name in owned or name in right or (name in texts and bool(owned or listed))
        if blocker := obstruction(folder, name, owned):
            raise in_the_way(blocker)
        if path.is_symlink() or (path.exists() and not (ours and path.is_file())):
            raise in_the_way(path)
    is_new = not folder.exists()
    staged = temporary_name(folder.parent if is_new else folder)
    try:
        for name, file in files.items():
            _stage(store, file, staged / name, folder / name if name in right else None)
        for name, content in texts.items():
            _write(staged / name, content)
        if is_new:
            staged.rename(folder)
        else:
            notices = _swap(store, folder, staged, files, owned)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    for name, file in files.items():
        store.hashes.remember(folder / name, file.sha256)
        if store.path(file).exists() and (folder / name).samefile(store.path(file)):
            store.hashes.remember(store.path(file), file.sha256)
    return notices


def export(
    store: Store, folder: Path, files: Mapping[str, File], manifest: dict[str, Any], out: Path | None = None
) -> list[str]:
    """No link below `out`, by default the folder's parent, is followed. Returns what the user should be told."""
    out = out or folder.parent
    require_plain_names(files)
    if blocker := obstruction(out, (folder / MANIFEST).relative_to(out).as_posix()):
        raise in_the_way(blocker)
    with locked_folder(folder.parent):
        _remove_leftovers(folder)
        return _update(store, folder, files, manifest)
