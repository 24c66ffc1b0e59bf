"""The version tables in images/*/toolchains.yaml."""

from __future__ import annotations

from functools import cache
from typing import Any

import yaml

from modelfarm.core.graph import Toolchain
from modelfarm.core.paths import IMAGES


@cache
def shipped_toolchains() -> dict[str, Toolchain]:
    return {
        name: Toolchain(name, table.parent.name, row)
        for table in sorted(IMAGES.glob("*/toolchains.yaml"))
        for name, row in yaml.safe_load(table.read_bytes()).items()
    }


def default_toolchain(backend: str, runtime: str) -> Toolchain:
    rows = shipped_toolchains().values()
    return next(t for t in rows if t.backend == backend and runtime in t.row.get("default_in", ()))


def derive(name: str, base: Toolchain, settings: dict[str, Any]) -> Toolchain:
    """A user's own toolchain: a shipped one with other settings."""
    own = {
        "summary": f"{base.name} with its own settings",
        "proven": "rendered only",
        "default_in": (),
        "env": {**base.row.get("env", {}), **settings.get("env", {})},
    }
    return Toolchain(name, base.backend, {**base.row, **settings, **own})
