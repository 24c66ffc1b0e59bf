"""A model as the user names it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


@dataclass(frozen=True)
class Model:
    name: str
    source: str | Path  # a Hub id or a folder
    revision: str = "main"
    ignore: tuple[str, ...] = ()
    trust_remote_code: bool = False
    special_tokens: tuple[tuple[str, str], ...] = ()  # such as ("pad_token", "[PAD]")
    base: str | Path | None = None  # of an adapter, in place of the one that it names

    @property
    def pin(self) -> str:
        return f"{self.source}@{self.revision}"
