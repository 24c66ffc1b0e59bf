"""A diagnosis, kept until the source or the code that made it changes. A cached build then reads no tokenizer."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from modelfarm.core.keys import digest_of_files
from modelfarm.store.store import Store

from .findings import Finding
from .listing import Listing
from .model import Model
from .shape import Shape

_BYTES_AS_TEXT = "latin-1"


@dataclass
class Diagnosis:
    findings: list[Finding] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    adapter_files: list[str] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    shape: Shape | None = None
    mended: dict[str, bytes] = field(default_factory=dict)
    portable: dict[str, bytes] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        data = asdict(self)
        return data | {k: {n: c.decode(_BYTES_AS_TEXT) for n, c in data[k].items()} for k in ("mended", "portable")}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Diagnosis:
        parts: dict[str, Any] = {
            "findings": [Finding(**finding) for finding in data["findings"]],
            "shape": data["shape"] and Shape(**data["shape"]),
            **{k: {n: text.encode(_BYTES_AS_TEXT) for n, text in data[k].items()} for k in ("mended", "portable")},
        }
        return cls(**data | parts)


@cache
def _own_version() -> str:
    return digest_of_files({path.name: path.read_bytes() for path in Path(__file__).parent.glob("*.*")})


def diagnosis_of(model: Model, listing: Listing, adapter: Listing | None, store: Store) -> Diagnosis:
    listings = [listing, *filter(None, [adapter])]
    subject = (
        "diagnosis",
        [each.place for each in listings],
        model.ignore,
        model.trust_remote_code,
        model.special_tokens,
    )
    version = [_own_version(), *(each.version() for each in listings)]
    if (known := store.recall(*subject)) and known.get("version") == version:
        return Diagnosis.from_json(known["diagnosis"])
    from .diagnosis import diagnose

    diagnosis = diagnose(model, listing, adapter)
    if None not in version:
        store.note({"version": version, "diagnosis": diagnosis.to_json()}, *subject)
    return diagnosis
