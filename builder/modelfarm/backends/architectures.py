"""The model classes that each toolchain can convert. scripts/refresh_architectures.py asks the toolchains."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path

from modelfarm.core.graph import Toolchain
from modelfarm.core.paths import IMAGES


def list_path(toolchain: Toolchain) -> Path:
    return IMAGES / toolchain.backend / "architectures" / f"{toolchain.name}.json"


@cache
def architectures(toolchain: Toolchain) -> dict[str, list[str]] | None:
    """In groups that the backend names. None for a toolchain that cannot be known ahead, such as a user's own."""
    path = list_path(toolchain)
    return dict(json.loads(path.read_bytes())) if path.exists() else None
