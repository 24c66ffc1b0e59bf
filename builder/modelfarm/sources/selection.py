"""Which of a model's files a build reads. The rest are never downloaded, hashed or shown to a step."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from modelfarm.core.errors import FarmError

_DESCRIPTIVE = re.compile(
    r"README\.md|(\w+_)?config(_\w+)?\.json|(tokenizer|vocab|added_tokens|special_tokens_map|modules|tekken)\.json"
    r"|chat_template\.(jinja|json)|additional_chat_templates/[^/]+\.jinja|(merges|\w*vocab\w*)\.txt"
    r"|[^/]+\.(model|tiktoken)|\d+_\w+/config\.json"
)
# In order of preference.
_WEIGHTS = (("model", ".safetensors"), ("pytorch_model", ".bin"))

Reader = Callable[[str], bytes]


def is_weights(name: str) -> bool:
    return name.endswith(tuple(suffix for _, suffix in _WEIGHTS))


def read_object(name: str, read: Reader) -> Any:
    try:
        return json.loads(read(name))
    except (ValueError, RecursionError) as error:
        raise FarmError(f"{name} is not valid JSON: {error}.\nCorrect it, or download it again.") from None


def _weights(names: Collection[str], read: Reader) -> list[str]:
    for stem, suffix in _WEIGHTS:
        if stem + suffix in names:
            return [stem + suffix]
        if (index := f"{stem}{suffix}.index.json") in names:
            listed = read_object(index, read)
            if not isinstance(listed, dict) or not isinstance(listed.get("weight_map"), dict):
                raise FarmError(f"{index} has no `weight_map`.\nDownload it again.")
            shards = sorted(set(map(str, listed["weight_map"].values())))
            if missing := [shard for shard in shards if shard not in names or PurePosixPath(shard).parent.name]:
                raise FarmError(f"{index} lists {', '.join(missing[:3])}, which is missing.\nCopy or download it too.")
            return [index, *shards]
    raise FarmError(
        "it has no model.safetensors or pytorch_model.bin, and no index of shards.\n"
        "Name a model in the format that transformers saves, and check `ignore`."
    )


def select(names: Collection[str], read: Reader, ignore: Sequence[str], trusted: bool) -> list[str]:
    names = {name for name in names if not any(fnmatchcase(name, pattern) for pattern in ignore)}
    if "adapter_config.json" in names:
        raise FarmError(
            "it holds a LoRA adapter, which a build would leave out.\n"
            "Save the result of peft's `merge_and_unload()`. If these weights are merged already, ignore `adapter_*`."
        )
    if "config.json" not in names:
        raise FarmError("it has no config.json.\nName the folder or repository that holds the whole model.")
    # Upstream's converter trusts some models' code unasked. It cannot run what it is not given.
    code = [name for name in names if trusted and name.endswith(".py") and "/" not in name]
    return sorted([*filter(_DESCRIPTIVE.fullmatch, names), *code, *_weights(names, read)])
