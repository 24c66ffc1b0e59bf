from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping


def digest_of(value: object) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def digest_of_files(files: Mapping[str, bytes]) -> str:
    return digest_of({name: hashlib.sha256(content).hexdigest() for name, content in files.items()})
