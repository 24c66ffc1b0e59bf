"""A LoRA adapter: its base, its files, and whether the two fit."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from modelfarm.core.errors import FarmError

from .findings import Finding, some_of
from .headers import Tensors
from .model import HUB_ID, Model
from .selection import Reader, descriptive_files, entry_to_weights, read_object
from .texts import TOKENIZER, TOKENIZER_CONFIG, Texts

ADAPTER_CONFIG = "adapter_config.json"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_FACTOR = re.compile(r"(?:base_model\.model\.)?(.+)\.lora_([AB])(?:\.\w+)?\.weight")
_NAME_THE_BASE = "Name the model that it was trained on as `base` (--base)."


def adapter_weights(names: Collection[str]) -> str | None:
    return next((name for name in _WEIGHTS if name in names), None)


def is_adapter(names: Collection[str]) -> bool:
    if ADAPTER_CONFIG not in names:
        return False
    if whole := entry_to_weights(names):
        raise FarmError(
            f"it holds both a LoRA adapter and {whole}, which may or may not have the adapter merged in.\n"
            f"If it has, ignore `adapter_*`. If not, ignore `{whole}`."
        )
    if not adapter_weights(names):
        raise FarmError(f"it has {ADAPTER_CONFIG}, but no {_WEIGHTS[0]}.\nCopy or download it too.")
    return True


def base_of(model: Model, read: Reader) -> tuple[str | Path, str]:
    """A Hub id or a folder, and its revision."""
    config: Any = read_object(ADAPTER_CONFIG, read)
    if not isinstance(config, dict) or str(config.get("peft_type")).upper() != "LORA":
        raise FarmError(
            f"{ADAPTER_CONFIG} is not that of a LoRA adapter, and no other kind is merged.\n"
            "Save the result of peft's `merge_and_unload()`, and name that."
        )
    if isinstance(model.base, Path):
        return model.base, "main"
    if model.base:
        repo, _, revision = model.base.partition("@")
        return repo, revision or "main"
    named = config.get("base_model_name_or_path")
    if not named or not isinstance(named, str):
        raise FarmError(f"{ADAPTER_CONFIG} names no base model.\n{_NAME_THE_BASE}")
    # A stranger's adapter must not have a folder of the user's exported.
    if isinstance(model.source, Path):
        for start in (model.source, model.source.parent, Path.cwd()):
            folder = start / os.path.expanduser(named)
            if os.path.isfile(folder / "config.json") and folder.resolve() != model.source:
                return folder.resolve(), "main"
    if not HUB_ID.fullmatch(named):
        raise FarmError(f"the adapter's base, {named}, is neither a Hub id nor a model here.\n{_NAME_THE_BASE}")
    return named, str(config.get("revision") or "main")


def own_texts(names: Collection[str]) -> list[str]:
    """The adapter's tokenizer and generation settings, which win over the base's."""
    return [name for name in descriptive_files(names) if name not in ("README.md", "config.json")]


def superseded(base: Collection[str], own: Texts) -> set[str]:
    """The base's files that the adapter replaces, or that would be read in preference to the adapter's."""
    stale = set(own.contents)
    if any(name in ("vocab.json", "vocab.txt") or name.endswith(".model") for name in own.contents):
        stale.add(TOKENIZER)
    if TOKENIZER_CONFIG in own:
        stale.add("special_tokens_map.json")
    if "chat_template.jinja" in own or own.json(TOKENIZER_CONFIG).get("chat_template"):
        stale |= {name for name in base if "chat_template" in name}
    return stale


def misfits(adapter: Tensors, base: Tensors) -> Iterator[Finding]:
    if not adapter:
        yield Finding(f"{_WEIGHTS[0]} holds no tensors", "Save the adapter again, with its weights gathered.")
    factors: dict[str, dict[str, tuple[int, ...]]] = {}
    for name, tensor in adapter.items():
        if found := _FACTOR.fullmatch(name):
            factors.setdefault(found[1], {})[found[2]] = tensor.shape or ()
    if halves := [module for module, pair in factors.items() if len(pair) == 1]:
        yield Finding(f"the adapter has only one of lora_A and lora_B for {some_of(halves)}", "Save it again.")
    wrong, names = [], " ".join(base)
    for module, pair in factors.items():
        # Checkpoints may leave out the class's prefix, and GPT-2's matrices are transposed.
        target = base.get(f"{module}.weight") or base.get(f"{module.partition('.')[2]}.weight")
        if target and target.shape and [len(shape) for shape in (*pair.values(), target.shape)] == [2, 2, 2]:
            if sorted(target.shape) != sorted((pair["B"][0], pair["A"][1])):
                wrong.append(module)
        # transformers renames some checkpoints' tensors, so only the absence of a layer's number is certain.
        elif not target and base and (layer := re.search(r"\.\d+\.", module)) and layer.group() not in names:
            wrong.append(module)
    if wrong:
        yield Finding(f"the adapter's {some_of(wrong)} do not fit the base's weights", _NAME_THE_BASE)
