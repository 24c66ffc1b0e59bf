"""Take this machine's paths out of what is published."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

from modelfarm.store.artifact import Manifest

_FOLDERS = re.compile(r"(?<![\w:/.}<…])/(?:[^\s/'\"]+/)+")
# A recipe and a step's parameters name only places inside a toolchain. The others are no paths.
_AS_THEY_ARE = ("recipe_text", "params", "sample", "special_tokens", "prompt", "ignore")
_WHERE_IT_WAS_SAVED = re.compile(r"(.*_)?(path|file|dir)")
_LARGEST_CONFIG = 4 << 20
# A key of a GGUF file, the type of a string, and its length. These keys come before the vocabulary.
_ANCESTOR = re.compile(rb"(general\.(?:base_model|dataset)\.\d+)\.\w+\x08\0\0\0(..)\0{6}", re.DOTALL)
_HEAD_BYTES = 1 << 20
_PATH_AS_URL = re.compile(rb"(https://huggingface\.co/)?~?/")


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
    public = dict(_without_paths(manifest.model_dump(exclude_unset=True, exclude={"own_setup"})))
    for toolchain in public.get("toolchains", {}).values() if manifest.own_setup else ():
        toolchain.pop("recipe_text", None)  # it may list every package of the user's own Python
    return public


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


def cleaned_gguf(path: Path, scratch: Path) -> Path:
    """The converter copies a README's `base_model` and `datasets`, even paths. A copy has spaces in their place."""
    with path.open("rb") as file:
        head = bytearray(file.read(_HEAD_BYTES))
    values = [(bytes(key[1]), key.end(), int.from_bytes(key[2], "little")) for key in _ANCESTOR.finditer(head)]
    if not (local := {ancestor for ancestor, start, _ in values if _PATH_AS_URL.match(head, start)}):
        return path
    copy = shutil.copyfile(path, Path(tempfile.mkdtemp(dir=scratch), path.name))
    with copy.open("r+b") as file:
        for ancestor, start, length in values:
            if ancestor in local:
                file.seek(start)
                file.write(b" " * length)
    return copy
