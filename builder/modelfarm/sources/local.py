"""A model in a folder."""

from __future__ import annotations

import time
from collections.abc import Iterable
from pathlib import Path

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import LocalFiles
from modelfarm.core.keys import digest_of

# Timestamps can be this coarse, so a second change within this time may leave no trace.
_SETTLING_NS = 2_000_000_000


class Folder:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            what = "is a file" if folder.exists() else "does not exist"
            raise FarmError(
                f"{folder} {what}.\nName the folder that holds config.json, or a Hub id such as `owner/name`."
            )
        paths = [*folder.glob("*"), *folder.glob("[0-9]*_*/*"), *folder.glob("additional_chat_templates/*")]
        self._paths = {path.relative_to(folder).as_posix(): path for path in paths if path.is_file()}
        self._listed_at = time.time_ns()
        self._statuses = {name: path.stat() for name, path in self._paths.items()}
        self.sizes = {name: status.st_size for name, status in self._statuses.items()}
        self.origin, self.place = {"folder": folder.name}, str(folder)

    def version(self) -> object:
        if any(self._listed_at - status.st_ctime_ns < _SETTLING_NS for status in self._statuses.values()):
            return None
        return digest_of(
            {name: [s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns] for name, s in self._statuses.items()}
        )

    def read(self, name: str) -> bytes:
        return self._paths[name].read_bytes()

    def part(self, name: str, start: int, count: int) -> bytes:
        with self._paths[name].open("rb") as file:
            file.seek(start)
            return file.read(count)

    def files(self, label: str, names: Iterable[str]) -> LocalFiles:
        return LocalFiles(f"{label}: source", {name: self._paths[name] for name in names})
