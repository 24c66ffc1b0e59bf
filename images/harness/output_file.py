"""Write a large file once, hashing it on the way."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import mmap
import os
from pathlib import Path

_BUFFER_BYTES = 1 << 22
_DIRECT = getattr(os, "O_DIRECT", 0)


class OutputFile:
    """Bypasses the page cache where the filesystem allows it.

    A ladder is several times the model's size: cached, it would push the source out of memory, count against the
    step's limit, and cost a page allocation for every 4 KiB.
    """

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._descriptor, fcntl.F_SETFL, _DIRECT)
        self._buffer = memoryview(mmap.mmap(-1, _BUFFER_BYTES, flags=mmap.MAP_PRIVATE))  # page-aligned
        self._filled = 0
        self._hash = hashlib.sha256()

    def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data).cast("B")
        self._hash.update(rest)
        while len(rest):
            count = min(len(rest), _BUFFER_BYTES - self._filled)
            self._buffer[self._filled : self._filled + count] = rest[:count]
            self._filled, rest = self._filled + count, rest[count:]
            if self._filled == _BUFFER_BYTES:
                self._flush()

    def _flush(self) -> None:
        written = 0
        while written < self._filled:
            written += os.write(self._descriptor, self._buffer[written : self._filled])
        self._filled = 0

    def finish(self) -> str:
        """Closes the file and returns its SHA-256."""
        fcntl.fcntl(self._descriptor, fcntl.F_SETFL, 0)  # a direct write must be whole blocks, and the tail is not
        self._flush()
        os.close(self._descriptor)
        return self._hash.hexdigest()
