"""Take this machine's paths out of what is published."""

from __future__ import annotations

import json
import re
from pathlib import Path, PurePosixPath
from typing import Any

from modelfarm.store.artifact import Manifest

_FOLDERS = re.compile(r"(?<![\w:/.}<…])/(?:[^\s/'\"]+/)+")
# A recipe and a step's parameters name only places inside a toolchain. An answer is the model's.
_AS_THEY_ARE = ("recipe_text", "params", "sample", "special_tokens")
_WHERE_IT_WAS_SAVED = re.compile(r"(.*_)?(path|file|dir)")
_LARGEST_CONFIG = 4 << 20


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in _AS_THEY_ARE else _without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_paths, value))
    if not isinstance(value, str):
        return value
    # A command's word is one path, even if it holds spaces.
    return f"…/{PurePosixPath(value).name}" if re.match(r"/.*/", value) else _FOLDERS.sub("…/", value)


def public_manifest(manifest: Manifest) -> dict[str, Any]:
    return dict(_without_paths(manifest.model_dump(exclude_unset=True, exclude={"own_setup"})))


def cleaned_config(path: Path) -> bytes | None:
    """transformers writes the folder that it loaded from into configs, and never reads it. None if there is none."""
    if not re.search(r"config\w*\.json$", path.name) or path.stat().st_size > _LARGEST_CONFIG:
        return None
    changed = []

    def clean(pairs: dict[str, Any]) -> dict[str, Any]:
        for key, value in pairs.items():
            if isinstance(value, str) and value.startswith(("/", "~/")) and _WHERE_IT_WAS_SAVED.fullmatch(key):
                pairs[key] = PurePosixPath(value).name
                changed.append(key)
        return pairs

    try:
        config = json.loads(path.read_bytes(), object_hook=clean)
    except (ValueError, RecursionError):
        return None
    return f"{json.dumps(config, indent=2)}\n".encode() if changed else None
