"""Changes to the filesystem that other processes see whole or not at all."""

from __future__ import annotations

import fcntl
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

TEMPORARY = f".modelfarm-{'[0-9a-f]' * 12}.tmp"  # a glob


def temporary_name(folder: Path) -> Path:
    return folder / f".modelfarm-{secrets.token_hex(6)}.tmp"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name, which is renamed to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_name(path.parent)
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path) -> Any:
    """None if the file is absent or damaged: for what can be made again."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return None


def must_not_be_linked(name: str) -> bool:
    """onnx and onnxruntime refuse a graph's external data if it is a link of either kind."""
    return name.endswith(".onnx_data")


def flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[BinaryIO | None]:
    """Holds a lock that the kernel releases when the process dies. Yields None if it was not had."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held: BinaryIO | None = file
        except BlockingIOError:
            held = None
        yield held


def is_locked(path: Path) -> bool:
    """Asks for a shared lock, so that two who ask at once do not take each other for the holder."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Leaves no lock file, for folders that users look at."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
