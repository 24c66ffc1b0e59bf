"""The file beside a matrix that pins each Hub model to a commit."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from modelfarm.core.errors import UsageError
from modelfarm.core.files import write_json

FORMAT = 1
COMMIT = re.compile(r"[0-9a-f]{40}")


class Lock:
    """Maps `repo@revision` to a commit. Without a path, as for `convert`, nothing is pinned."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._saved = self._read(path) if path and path.exists() else {}
        self.commits = dict(self._saved)
        self.used: set[str] = set()
        self._released: set[str] = set()

    @staticmethod
    def _read(path: Path) -> dict[str, str]:
        try:
            data = json.loads(path.read_bytes())
            if data["format"] > FORMAT:
                raise UsageError(f"{path} was written by a newer modelfarm.\nUpgrade modelfarm.")
            if all(COMMIT.fullmatch(commit) for commit in data["models"].values()):
                return dict(data["models"])
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise UsageError(f"{path} is not a valid lock.\nRestore it, or delete it to pin the models anew.")

    def release(self, names: Iterable[str]) -> None:
        """Have these looked up again. One that cannot be keeps its pin in the file."""
        for name in names:
            self.commits.pop(name, None)
            self._released.add(name)

    def release_with(self, adapter: str, base: str) -> None:
        """An adapter's base is known only once the adapter has been read."""
        if adapter in self._released and base not in self._released:
            self.release([base])

    def pin(self, name: str, commit: str) -> None:
        self.commits[name] = commit
        self.used.add(name)

    def save(self, wanted: Collection[str] | None) -> None:
        """Drops the pins that are not wanted, if it is known which are."""
        known = sorted((self._saved | self.commits).items())
        commits = {name: commit for name, commit in known if wanted is None or name in wanted}
        if self.path and commits != self._saved:
            write_json(self.path, {"format": FORMAT, "models": commits})
            if os.geteuid() == 0:  # as under Compose: the file belongs with the user's matrix
                owner = self.path.parent.stat()
                os.chown(self.path, owner.st_uid, owner.st_gid)
