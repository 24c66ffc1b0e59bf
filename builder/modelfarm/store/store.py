"""A content-addressed folder of step results. Files go in first and their record last, each by rename."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from modelfarm.core.errors import UsageError
from modelfarm.core.files import flush_to_disk, locked, read_json, replacing, write_json
from modelfarm.core.keys import digest_of

from .hashes import Hashes, sha256_of
from .records import File, Record
from .use import Use

FORMAT = 1
_COPIED_BYTES = 1 << 16
_MARKER = "modelfarm-store.json"


class Store:
    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.expanduser(root)).resolve()
        self.hashes = Hashes(self.root / "hashes")
        self.use = Use(self.root)
        marker = read_json(self.root / _MARKER)
        if not isinstance(marker, dict) or not isinstance(marker.get("format"), int):
            # Stale folders in a store are deleted, so it must not share a folder with anything else.
            names = {path.name for path in self.root.glob("[!.]*")} - {"lost+found"}
            if names and not (self.root / _MARKER).exists():
                raise UsageError(f"{self.root} holds other files.\nGive --store an empty or new folder.")
            write_json(self.root / _MARKER, {"format": FORMAT})
        elif marker["format"] > FORMAT:
            raise UsageError(f"{self.root} was written by a newer modelfarm.\nUpgrade, or use another --store.")

    def path(self, file: File) -> Path:
        return Path(file.elsewhere) if file.elsewhere else self.root / "files" / file.sha256[:2] / file.sha256

    def record(self, key: str) -> Record | None:
        """None also if it is damaged."""
        try:
            record = Record.from_json(read_json(self.root / "records" / f"{key}.json"))
        except (TypeError, KeyError, AttributeError, ValueError):
            return None
        return record if record.key == key else None

    def has(self, file: File) -> bool:
        """Whether it is there and unchanged. If so, `gc` leaves it for as long as this object lives."""
        if not file.elsewhere:
            self.use.claim(file.sha256)
        return self.hashes.matches(self.path(file), file.sha256)

    def holds(self, record: Record) -> bool:
        """Whether the record's files are still there and unchanged. A record outlives its files."""
        return all(map(self.has, record.files.values()))

    def offers(self, record: Record) -> bool:
        """Whether its files are here, or `bring` can get them."""
        return self.holds(record)

    def bring(self, files: Iterable[File], wait: bool = True) -> bool:
        """Whether they have arrived. A store that is not shared has nowhere to get them from."""
        return True

    def absorb(self, path: Path, sha256: str | None = None) -> File:
        """Move a finished file in."""
        file = File(sha256 or sha256_of(path), path.stat().st_size)
        target = self.path(file)
        if not self.has(file):
            if path.stat().st_nlink > 1:  # its other name may be a file of the user's
                with replacing(path) as copy:
                    shutil.copyfile(path, copy)
            flush_to_disk(path)
            path.chmod(0o444)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
            self.hashes.remember(target, file.sha256)
        path.unlink(missing_ok=True)
        return file

    def refer_to(self, path: Path) -> File:
        """A large file stays where it is. A small one is copied, since an engine may not see our own installation."""
        real = path.resolve()
        if (size := real.stat().st_size) > _COPIED_BYTES:
            return File(self.hashes.sha256(real), size, str(real))
        return self.keep(real.read_bytes())

    def keep(self, content: bytes) -> File:
        file = File(hashlib.sha256(content).hexdigest(), len(content))
        if not self.has(file):
            with replacing(self.path(file)) as temporary:
                temporary.write_bytes(content)
        return file

    def commit(self, record: Record) -> None:
        write_json(self.root / "records" / f"{record.key}.json", record.to_json())

    def discard_files(self, record: Record, keep: set[str]) -> None:
        for file in record.files.values():
            if not file.elsewhere and file.sha256 not in keep:
                self.path(file).unlink(missing_ok=True)

    def lock(self, key: str) -> Path:
        return self.root / "locks" / key

    def exclusively(self, key: str) -> AbstractContextManager[object]:
        """Makes a second build wait for this step instead of running it too."""
        return locked(self.lock(key))

    def recall(self, *subject: object) -> Any:
        """A note that only saves time or explains, and may be lost."""
        return read_json(self.root / "notes" / f"{digest_of(subject)[:32]}.json")

    def note(self, value: object, *subject: object) -> None:
        write_json(self.root / "notes" / f"{digest_of(subject)[:32]}.json", value)

    def log(self, label: str) -> Path:
        name = re.sub(r"[^\w.-]+", "-", label)[:60].strip("-")
        (self.root / "logs").mkdir(exist_ok=True)
        return self.root / "logs" / f"{name}-{digest_of(label)[:6]}.log"

    def free_space(self) -> int:
        return shutil.disk_usage(self.root).free
