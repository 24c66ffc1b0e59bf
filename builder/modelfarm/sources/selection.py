"""Which of a model's files a build reads. The rest are never downloaded, hashed or shown to a step."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

from .findings import Finding, RefusedError, some_of

_DESCRIPTIVE = re.compile(
    r"README\.md|(?!adapter_)(\w+_)?config(_\w+)?\.json|\d+_\w+/config\.json"
    r"|(tokenizer|vocab|added_tokens|special_tokens_map|modules|tekken|normalizer)\.json"
    r"|chat_template\.(jinja|json)|additional_chat_templates/[^/]+\.jinja|(merges|\w*vocab\w*)\.txt"
    r"|[^/]+\.(model|tiktoken|spm)"
)
# In order of preference.
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_EXPORTS = {".gguf": "GGUF", ".onnx": "ONNX", ".h5": "TensorFlow", ".msgpack": "Flax", ".pth": "plain PyTorch"}
INDEX = ".index.json"

Reader = Callable[[str], bytes]


def is_weights(name: str) -> bool:
    return name.endswith((".safetensors", ".bin"))


def read_object(name: str, read: Reader) -> Any:
    try:
        return json.loads(read(name))
    except (ValueError, RecursionError) as error:
        raise RefusedError(
            Finding(
                f"{name} is not valid JSON: {error}",
                "Correct it (JSON has no comments and no trailing commas), or download it again.",
            )
        ) from None


def not_ignored(names: Collection[str], ignore: Sequence[str]) -> set[str]:
    return {name for name in names if not any(fnmatchcase(name, pattern) for pattern in ignore)}


def descriptive_files(names: Collection[str]) -> list[str]:
    return sorted(filter(_DESCRIPTIVE.fullmatch, names))


def code_files(names: Collection[str]) -> list[str]:
    return sorted(name for name in names if name.endswith(".py") and "/" not in name)


def module_weights(names: Collection[str]) -> list[str]:
    """Those of sentence-transformers' modules, such as 2_Dense."""
    folders = sorted({name.partition("/")[0] for name in names if re.match(r"\d+_\w+/", name)})
    found = (next((f"{folder}/{file}" for file in _WEIGHTS if f"{folder}/{file}" in names), None) for folder in folders)
    return list(filter(None, found)) if "modules.json" in names else []


def entry_to_weights(names: Collection[str]) -> str | None:
    """The one file of weights, or the index of their shards."""
    return next((name for file in _WEIGHTS for name in (file, file + INDEX) if name in names), None)


def why_no_weights(names: Collection[str]) -> Finding:
    if shards := sorted(name for name in names if re.fullmatch(r"\w+-\d+-of-\d+\.(safetensors|bin)", name)):
        index = re.sub(r"-\d+-of-\d+", "", shards[0]) + INDEX
        return Finding(f"it has {some_of(shards)}, but not {index}", "Copy or download that file too.")
    if kinds := [kind for suffix, kind in _EXPORTS.items() if any(name.endswith(suffix) for name in names)]:
        return Finding(
            f"it has only {kinds[0]} weights, and no model.safetensors or pytorch_model.bin",
            "Name the original model, as transformers saves it.",
        )
    return Finding(
        "it has no model.safetensors or pytorch_model.bin, and no index of shards",
        "Name a model in the format that transformers saves, and check `ignore`.",
    )
