"""Checksums of files, remembered for as long as a file provably has not changed."""

from __future__ import annotations

import hashlib
import time
from contextlib import suppress
from pathlib import Path

from modelfarm.core.errors import FarmError
from modelfarm.core.files import read_json, write_json
from modelfarm.core.keys import digest_of

# Timestamps can be this coarse, so a second change within this time may leave no trace.
_SETTLING_NS = 2_000_000_000
_NOT_WORTH_REMEMBERING = 1 << 16
_READINGS = 3


def _identity(path: Path) -> list[int]:
    """The change time is the kernel's: no program can set it back, as it can the modification time."""
    status = path.stat()
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def sha256_of(path: Path) -> str:
    digest, buffer = hashlib.sha256(), memoryview(bytearray(1 << 20))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            digest.update(buffer[:count])
    return digest.hexdigest()


class Hashes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _note(self, path: Path) -> Path:
        return self._folder / f"{digest_of(str(path))[:32]}.json"

    def remembered(self, path: Path) -> str | None:
        note = read_json(self._note(path))
        return note.get("sha256") if isinstance(note, dict) and note.get("identity") == _identity(path) else None

    def sha256(self, path: Path) -> str:
        # Another build's hard link to the file moves its change time too.
        for _ in range(_READINGS):
            if known := self.remembered(path):
                return known
            before, started = _identity(path), time.time_ns()
            sha256 = sha256_of(path)
            if _identity(path) == before:
                if started - before[-1] > _SETTLING_NS:
                    self._write(path, before, sha256)
                return sha256
        raise FarmError(f"{path} is being written to.\nBuild again when it is complete.")

    def matches(self, path: Path, sha256: str) -> bool:
        return path.is_file() and self.sha256(path) == sha256

    def remember(self, path: Path, sha256: str) -> None:
        """For a file that we have just written or linked."""
        self._write(path, _identity(path), sha256)

    def _write(self, path: Path, identity: list[int], sha256: str) -> None:
        if identity[1] > _NOT_WORTH_REMEMBERING:
            with suppress(OSError):  # a full disk only costs the time to read it again
                write_json(self._note(path), {"identity": identity, "sha256": sha256})
