"""The store that machines share: files by checksum, then records by key. What comes out of it is checked."""

from __future__ import annotations

import json
import re
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from obstore.exceptions import AlreadyExistsError

from modelfarm.core.errors import FarmError, UsageError
from modelfarm.core.events import Events
from modelfarm.core.units import MIB
from modelfarm.store.hashes import sha256_of
from modelfarm.store.records import File, Record

from .bucket import PATIENCE_SECONDS, Bucket, UnavailableError

FORMAT = 1
_MARKER = "modelfarm-shared.json"
_LARGEST_RECORD = 32 * MIB
_LEAST_PART, _MOST_PARTS, _PARALLEL_PARTS = 8 * MIB, 9000, 6  # S3 takes 10,000 parts
_T = TypeVar("_T")


class DamagedError(FarmError):
    """A file is not in the shared store as its record describes it."""


def portable(record: Record) -> Record:
    """With no path of this machine. In the commands that it records, each is cut to its last part."""
    files, provenance = {name: File(file.sha256, file.size) for name, file in record.files.items()}, record.provenance
    if commands := provenance.get("commands"):
        cut = [[re.sub(r"(^|=)/.*/", r"\1", word) for word in command] for command in commands]
        provenance = provenance | {"commands": cut}
    return replace(record, files=files, provenance=provenance)


def _is_sound(name: str, file: File) -> bool:
    stays_inside = "\0" not in name and not {"", ".", ".."} & set(name.split("/"))
    return stays_inside and file.elsewhere is None and type(file.size) is int and file.size >= 0


def _parsed(content: bytes | None, key: str) -> Record | None:
    """None if it is damaged, or would make us read or write outside the store and a step's folder."""
    try:
        record = Record.from_json(json.loads(content or b""))
    except (TypeError, KeyError, AttributeError, ValueError, RecursionError):
        return None
    return record if record.key == key and all(_is_sound(*named) for named in record.files.items()) else None


def _name(file: File) -> str:
    return f"files/{file.sha256[:2]}/{file.sha256}"


class Shared:
    def __init__(self, bucket: Bucket, events: Events, cancelled: threading.Event | None = None) -> None:
        self.bucket, self.events, self._objects = bucket, events, bucket.objects
        self._cancelled = cancelled or threading.Event()

    def _try(self, action: Callable[[], _T]) -> _T:
        return self.bucket.patiently(action, self._cancelled, self.events.noticed, PATIENCE_SECONDS)

    def _read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            found = self._objects.get(name)
            return bytes(found.bytes()) if found.meta["size"] <= _LARGEST_RECORD else b""
        return None

    def _create(self, name: str, value: object) -> bool:
        """False if another machine was first."""
        with suppress(AlreadyExistsError):
            self._objects.put(name, json.dumps(value).encode(), mode="create")
            return True
        return False

    def identity(self, patience: float = 0) -> str:
        """Tells machines that they share one store, whatever each calls it. A new store is given one."""

        def marker() -> bytes | None:
            if self._read(_MARKER) is None:
                self._create(_MARKER, {"format": FORMAT, "id": secrets.token_hex(8)})
            return self._read(_MARKER)

        address = self.bucket.address
        try:
            found: Any = json.loads(self.bucket.patiently(marker, self._cancelled, self.events.noticed, patience) or "")
            if found["format"] > FORMAT:
                raise UsageError(f"{address} was written by a newer modelfarm.\nUpgrade, or share another store.")
            return str(found["id"])
        except FileNotFoundError:
            raise UnavailableError(f"the bucket of {address} does not exist.\nCreate it.") from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise UsageError(f"{_MARKER} in {address} is damaged.\nDelete it, and restart any workers.") from None

    def record(self, key: str) -> Record | None:
        return _parsed(self._try(lambda: self._read(f"records/{key}.json")), key)

    def commit(self, record: Record) -> Record:
        """Returns the record that counts: the first, for as long as its files are there."""
        name, record = f"records/{record.key}.json", portable(record)
        if not self._try(lambda: self._create(name, record.to_json())):
            if (first := self.record(record.key)) and all(map(self.has, first.files.values())):
                return first
            self._try(lambda: self._objects.put(name, json.dumps(record.to_json()).encode(), use_multipart=False))
        return record

    def has(self, file: File) -> bool:
        with suppress(FileNotFoundError):
            return self._try(lambda: self._objects.head(_name(file)))["size"] == file.size
        return False

    def upload(self, file: File, path: Path) -> None:
        part = max(_LEAST_PART, file.size // _MOST_PARTS)
        self._try(lambda: self._objects.put(_name(file), path, chunk_size=part, max_concurrency=_PARALLEL_PARTS))

    def remove(self, file: File) -> None:
        with suppress(FileNotFoundError, UnavailableError):  # we may only read
            self._try(lambda: self._objects.delete(_name(file)))

    def download(self, file: File, target: Path) -> None:
        """Continues what `target` holds. A file with other bytes is removed there too, so that it is made again."""

        def rest() -> None:
            with target.open("ab") as partial:
                if (offset := partial.tell()) < file.size:
                    found = self._objects.get(_name(file), options={"range": (offset, file.size)})
                    for chunk in found.stream(min_chunk_size=4 * MIB):
                        if self._cancelled.is_set():
                            raise FarmError("interrupted")
                        partial.write(chunk)
                        self.bucket.note_answer()  # a long download may outlive several outages

        # What an earlier attempt left may be the part that is wrong.
        for _ in range(2 if target.exists() else 1):
            if self.has(file):
                with suppress(FileNotFoundError):
                    self._try(rest)
                    if target.stat().st_size == file.size and sha256_of(target) == file.sha256:
                        return
            target.unlink(missing_ok=True)
        self.remove(file)
        raise DamagedError(
            f"{_name(file)} in {self.bucket.address} is gone, or does not have its checksum.\n"
            "Build again, and it is made anew."
        )
