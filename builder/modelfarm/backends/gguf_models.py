"""Which models llama.cpp's converter takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from modelfarm.core.graph import Toolchain
from modelfarm.sources.findings import Finding
from modelfarm.toolchains.table import shipped_toolchains

from .architectures import architectures


def _converts(toolchain: Toolchain, group: str, config: Mapping[str, Any], part: str) -> bool:
    """The converter goes by the model's class or by that of one of its parts."""
    sections = [given for given in (config, config.get(part)) if isinstance(given, Mapping)]
    classes = [name for given in sections for name in (given.get("architectures") or ())[:1]]
    return any(name in (architectures(toolchain) or {}).get(group, ()) for name in classes)


def _siblings(toolchain: Toolchain) -> list[Toolchain]:
    return [other for other in shipped_toolchains().values() if other.backend == toolchain.backend]


def lacks(config: Mapping[str, Any], toolchain: Toolchain) -> Finding | None:
    if not architectures(toolchain) or _converts(toolchain, "text", config, "text_config"):
        return None
    able = [other.name for other in _siblings(toolchain) if _converts(other, "text", config, "text_config")]
    return Finding(
        f"{toolchain.name} cannot convert {config['architectures'][0]} to GGUF",
        f"Choose the toolchain {able[0]}."
        if able
        else "Choose another format or, if the model is new, a later llama.cpp as the toolchain llamacpp-git.",
    )


def converts_projector(config: Mapping[str, Any], toolchain: Toolchain) -> bool:
    """A toolchain without a list is taken to know what the others do, and any model that is too new for them."""
    if architectures(toolchain):
        return _converts(toolchain, "mmproj", config, "vision_config")
    others = _siblings(toolchain)
    return any(_converts(other, "mmproj", config, "vision_config") for other in others) or not any(
        _converts(other, "text", config, "text_config") for other in others
    )
