"""Write special tokens wherever transformers 4, transformers 5 and llama.cpp look for them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from modelfarm.core.suggest import suggestion

from .findings import MENDED, Finding
from .texts import CONFIG, GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG, Texts, text_config
from .vocabulary import Vocabulary, token_for

_IN_GENERATION = ("bos_token", "eos_token", "pad_token")
_SUGGESTED = 12
# transformers 4 frames text as these classes' `add_bos_token` and `add_eos_token` say. 5 goes by tokenizer.json.
FRAMED_BY_CONFIG = ("LlamaTokenizer", "CodeLlamaTokenizer", "GemmaTokenizer", "GPTNeoXTokenizer", "CohereTokenizer")


def _as_ids(value: Any) -> list[int]:
    return [index for index in (value if isinstance(value, list) else [value]) if isinstance(index, int)]


def stop_ids(texts: Texts) -> list[int]:
    """The tokens at which `generate` stops."""
    listed = texts.json(GENERATION_CONFIG).get("eos_token_id")
    return _as_ids(text_config(texts.json(CONFIG)).get("eos_token_id") if listed is None else listed)


def add_stop(texts: Texts, index: int) -> None:
    config = text_config(texts.json(CONFIG))
    # Once there is a generation config, transformers no longer takes these from config.json.
    inherited = {f"{role}_id": config[f"{role}_id"] for role in _IN_GENERATION if config.get(f"{role}_id") is not None}
    generation = texts.json(GENERATION_CONFIG) or inherited
    texts.write(GENERATION_CONFIG, {**generation, "eos_token_id": [*stop_ids(texts), index]})


def _processors(texts: Texts) -> list[dict[str, Any]]:
    processor = texts.json(TOKENIZER).get("post_processor") or {}
    return list(processor.get("processors", [processor])) if processor else []


def framing(texts: Texts) -> dict[str, str | None] | None:
    """The tokens that tokenizer.json puts before and after a text, by role. None unless it is that simple."""
    others = [processor for processor in _processors(texts) if processor["type"] != "ByteLevel"]
    if TOKENIZER not in texts or [processor["type"] for processor in others] not in ([], ["TemplateProcessing"]):
        return None
    pieces = [piece.get("SpecialToken", {}).get("id") for piece in others[0]["single"]] if others else [None]
    before, after = pieces[: pieces.index(None)], pieces[pieces.index(None) + 1 :]
    if len(before) > 1 or len(after) > 1:
        return None
    return {"bos_token": next(iter(before), None), "eos_token": next(iter(after), None)}


def _reframe(texts: Texts, frame: Mapping[str, str | None], vocabulary: Vocabulary) -> None:
    def framed(sequence: str, kind: int) -> list[dict[str, Any]]:
        before, after = ([{"SpecialToken": {"id": t, "type_id": kind}}] if t else [] for t in frame.values())
        return [*before, {"Sequence": {"id": sequence, "type_id": kind}}, *after]

    template = {
        "type": "TemplateProcessing",
        "single": framed("A", 0),
        "pair": framed("A", 0) + framed("B", 1),
        "special_tokens": {t: {"id": t, "ids": [vocabulary.ids[t]], "tokens": [t]} for t in frame.values() if t},
    }
    kept = [processor for processor in _processors(texts) if processor["type"] == "ByteLevel"]
    processor = {"type": "Sequence", "processors": [*kept, template]} if kept else template
    texts.write(TOKENIZER, {**texts.json(TOKENIZER), "post_processor": processor})


def frame_as_configured(texts: Texts, vocabulary: Vocabulary) -> Iterator[Finding]:
    config, frame = texts.json(TOKENIZER_CONFIG), framing(texts)
    if frame is None or not str(config.get("tokenizer_class")).startswith(FRAMED_BY_CONFIG):
        return
    for role in frame:
        wanted, token = config.get(f"add_{role}"), token_for(role, texts)
        if isinstance(wanted, bool) and wanted != bool(frame[role]) and token in vocabulary.ids:
            frame[role] = token if wanted else None
            _reframe(texts, frame, vocabulary)
            yield Finding(
                f"tokenizer.json now follows `add_{role}: {str(wanted).lower()}`, which transformers 5 would ignore",
                f"If that is not meant, remove `add_{role}` from tokenizer_config.json.",
                MENDED,
            )


def _set(texts: Texts, role: str, token: str, vocabulary: Vocabulary) -> None:
    former, index, key = token_for(role, texts), vocabulary.ids[token], f"{role}_id"

    def renumbered(settings: Mapping[str, Any]) -> dict[str, Any]:
        """A list of stop tokens keeps its others."""
        listed = settings[key] if isinstance(settings.get(key), list) else []
        others = [other for other in listed if other not in (index, vocabulary.ids.get(former or ""))]
        return {**settings, key: [index, *others] if others else index}

    if (frame := framing(texts)) and former and former != token and frame.get(role) == former:
        _reframe(texts, frame | {role: token}, vocabulary)
    texts.write(TOKENIZER_CONFIG, {**texts.json(TOKENIZER_CONFIG), role: token})
    if "special_tokens_map.json" in texts:
        texts.write("special_tokens_map.json", {**texts.json("special_tokens_map.json"), role: token})
    config = renumbered(texts.json(CONFIG))
    if isinstance(config.get("text_config"), dict):
        config["text_config"] = renumbered(config["text_config"])
    texts.write(CONFIG, config)
    if role in _IN_GENERATION and GENERATION_CONFIG in texts:
        texts.write(GENERATION_CONFIG, renumbered(texts.json(GENERATION_CONFIG)))


def override(texts: Texts, tokens: Mapping[str, str], vocabulary: Vocabulary) -> Iterator[Finding]:
    for role, token in tokens.items():
        if token in vocabulary.ids:
            _set(texts, role, token, vocabulary)
        elif vocabulary.is_whole:
            known = list(vocabulary.added)[:_SUGGESTED]
            yield Finding(
                f"{token!r} cannot be the {role}, since the vocabulary lacks it and the model has no row for it",
                suggestion(token, known) if known else "Choose a token that the vocabulary has.",
            )
        else:
            yield Finding(
                f"{token!r} cannot be made the {role}, since this kind of vocabulary cannot be read ahead",
                "Set it in the model's tokenizer_config.json instead.",
            )
