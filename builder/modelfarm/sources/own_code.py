"""Whether a model needs code of its own, and has it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from .findings import WARNING, Finding, some_of
from .texts import CONFIG, TOKENIZER, TOKENIZER_CONFIG, Texts

# Those of the transformers that runs the reference. scripts/refresh_architectures.py writes it.
MODEL_TYPES = Path(__file__).with_name("model_types.txt")


def _references(config: Mapping[str, Any]) -> list[str]:
    """Such as `modeling.Model`, or `owner/repo--modeling.Model`."""
    mapped = config.get("auto_map") or {}
    values = mapped.values() if isinstance(mapped, dict) else [mapped]
    return [name for value in values for name in (value if isinstance(value, list) else [value]) if name]


def _file_of(reference: str) -> str:
    return reference.rpartition("--")[2].rpartition(".")[0] + ".py"


def runs_own_code(texts: Texts, trusted: bool) -> bool:
    config = texts.json(CONFIG)
    return bool(_references(config)) and (trusted or config.get("model_type") not in MODEL_TYPES.read_text().split())


def examine(texts: Texts, code: Collection[str], trusted: bool) -> Iterator[Finding]:
    model_type = texts.json(CONFIG).get("model_type")
    references = {name: _references(texts.json(name)) for name in (CONFIG, TOKENIZER_CONFIG)}
    files = sorted({_file_of(reference) for listed in references.values() for reference in listed})
    if not trusted:
        if runs_own_code(texts, trusted) or (references[TOKENIZER_CONFIG] and TOKENIZER not in texts):
            yield Finding(
                f"it needs its own code ({some_of(files)}), which is not trusted",
                "Read that code, then set `trust_remote_code: true` (--trust-remote-code).",
            )
            return
    elif missing := [file for file in files if file not in code]:
        # Steps have no network. A fine-tune's auto_map often lists classes that nothing loads.
        needed = len(missing) == len(files)
        cause = f"`auto_map` names {some_of(missing)}, which it does not hold"
        remedy = "Copy the code into a folder with the model, and name that folder."
        yield Finding(cause, remedy) if needed else Finding(cause, remedy, WARNING)
    for name, listed in references.items():
        if trusted and any("--" in reference for reference in listed):
            texts.write(name, {**texts.json(name), "auto_map": _local(texts.json(name)["auto_map"])})
    if model_type and not references[CONFIG] and model_type not in MODEL_TYPES.read_text().split():
        yield Finding(
            f"the transformers that runs the original knows no `model_type: {model_type}`",
            "Correct config.json, or build it with --no-verify.",
            WARNING,
        )


def _local(mapped: Any) -> Any:
    if isinstance(mapped, dict):
        return {key: _local(value) for key, value in mapped.items()}
    return [_local(value) for value in mapped] if isinstance(mapped, list) else mapped and mapped.rpartition("--")[2]
