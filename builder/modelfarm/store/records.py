"""What the store knows about one finished step."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from modelfarm.core.keys import digest_of


@dataclass(frozen=True)
class File:
    sha256: str
    size: int
    elsewhere: str | None = None  # its path, if it is not kept in the store


@dataclass(frozen=True)
class Record:
    key: str
    files: dict[str, File]
    result: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def content(self) -> str:
        """What enters the keys of the steps that read these files."""
        return digest_of({name: file.sha256 for name, file in self.files.items()})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Record:
        record = cls(**{**data, "files": {name: File(**file) for name, file in data["files"].items()}})
        named = all(re.fullmatch("[0-9a-f]{64}", file.sha256) for file in record.files.values())
        if not (named and isinstance(record.result, dict) and isinstance(record.provenance, dict)):
            raise ValueError(record.key)
        return record
