"""The version tables in images/*/toolchains.yaml."""

from __future__ import annotations

from functools import cache
from typing import Any

import yaml

from modelfarm.core.graph import Toolchain
from modelfarm.core.paths import IMAGES

YamlLoader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


@cache
def shipped_toolchains() -> dict[str, Toolchain]:
    return {
        name: Toolchain(name, table.parent.name, row)
        for table in sorted(IMAGES.glob("*/toolchains.yaml"))
        for name, row in yaml.load(table.read_bytes(), YamlLoader).items()
    }


def default_toolchain(backend: str, runtime: str) -> Toolchain:
    """Where the runtime has none, another runtime's, whose cells are then skipped with that reason."""
    rows = [t for t in shipped_toolchains().values() if t.backend == backend and t.row.get("default_in")]
    return max(rows, key=lambda toolchain: runtime in toolchain.row["default_in"])


def derive(name: str, base: Toolchain, settings: dict[str, Any]) -> Toolchain:
    """A user's own toolchain: a shipped one with other settings."""
    own = {
        "summary": f"{base.name} with its own settings",
        "proven": "rendered only",
        "default_in": (),
        "extends": base.name,
        "env": {**base.row.get("env", {}), **settings.get("env", {})},
    }
    return Toolchain(name, base.backend, {**base.row, **settings, **own})
