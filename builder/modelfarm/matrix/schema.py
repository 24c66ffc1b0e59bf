"""The matrix's JSON Schema, for editors. It is derived from the entries that the loader reads."""

from __future__ import annotations

from typing import Any

from .entries import Entry, Exclusion, ModelEntry, ToolchainEntry
from .load import LICENCE_KEYS, Formats

# An editor reads an unquoted 24.10 as a number, though the loader keeps it as text.
_TEXT = {"type": ["string", "number"]}


def _one_or_many(schema: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [schema, {"type": "array", "items": schema, "minItems": 1}]}


def _simplified(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_simplified(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {
        key: _simplified(value)
        for key, value in schema.items()
        if key not in ("title", "format") or isinstance(value, dict)
    }
    if plain.get("type") == "array":
        return {**_one_or_many(plain.pop("items")), **{k: v for k, v in plain.items() if k == "description"}}
    return plain | _TEXT if plain.get("type") == "string" else plain


def _entry(kind: type[Entry]) -> dict[str, Any]:
    return dict(_simplified(kind.model_json_schema()))


def matrix_schema(formats: Formats) -> dict[str, Any]:
    targets = []
    for name, kind in formats.items():
        target = _entry(kind)
        spellings = [*kind.precisions, *(spelling.lower() for spelling in kind.precisions)]
        fields = target["properties"] | {"format": {"const": name}, "precision": {"enum": spellings}}
        targets.append(target | {"properties": {key: _one_or_many(field) for key, field in fields.items()}})
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "modelfarm matrix",
        "type": "object",
        "required": ["models", "targets"],
        "additionalProperties": False,
        "properties": {
            "models": _one_or_many({"anyOf": [_TEXT, _entry(ModelEntry)]}),
            "targets": _one_or_many({"anyOf": targets}),
            "exclude": {"type": ["array", "null"], "items": _entry(Exclusion)},
            "toolchains": {"type": "object", "additionalProperties": _entry(ToolchainEntry)},
            **{key: {"type": "boolean"} for key in LICENCE_KEYS},
        },
    }
