"""Say again, in the words of transformers 3 and 4, what a config says in those of 5.

The older versions pass over a key that they do not know, and quietly use a default in its place.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .chat_template import DEFAULT, template_files
from .findings import MENDED, Finding
from .special_tokens import FRAMED_BY_CONFIG, framing
from .texts import CONFIG, TOKENIZER, TOKENIZER_CONFIG, Texts
from .vocabulary import token_for

_HOISTED = ("rope_theta", "partial_rotary_factor")
_NEOX_NAMES = {"rope_theta": "rotary_emb_base", "partial_rotary_factor": "rotary_pct"}
# By the start of the model type: the keys for the rotary base of full and of sliding layers. Other models whose
# layers differ came with transformers 5.
_LAYERED = {
    "gemma3": ("rope_theta", "rope_local_base_freq"),
    "modernbert": ("global_rope_theta", "local_rope_theta"),
    "olmo3": ("rope_theta", "rope_theta"),
}
_GENERIC_TOKENIZERS = ("TokenizersBackend", "PythonBackend")


def _sections(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The config and those nested in it, such as text_config."""
    nested = [part for key, part in config.items() if key.endswith(("_config", "encoder", "decoder"))]
    return [config, *(section for part in nested if isinstance(part, dict) for section in _sections(part))]


def _is_layered(rope: dict[str, Any]) -> bool:
    return any(isinstance(value, dict) for value in rope.values())


def keep_rotary_base(texts: Texts) -> Iterator[Finding]:
    """Given `rope_scaling`, as model cards tell users to add, transformers 5 drops all of `rope_parameters`."""
    config = texts.draft(CONFIG)
    for section in _sections(config):
        if section.get("rope_scaling") and (rope := section.get("rope_parameters")):
            for key in (key for key in _HOISTED if key in rope and key not in {**section, **section["rope_scaling"]}):
                section[key] = rope[key]
                yield Finding(
                    f"`rope_scaling` in config.json would hide `{key}` in `rope_parameters`, which is kept",
                    "Move the scaling into `rope_parameters`.",
                    MENDED,
                )
    texts.write(CONFIG, config)


def _scaling(rope: dict[str, Any], model_type: str) -> dict[str, Any] | None:
    kind = rope.get("rope_type", rope.get("type", "default"))
    details = {key: value for key, value in rope.items() if key not in (*_HOISTED, "rope_type", "type")}
    if kind == "default" and not details:
        return None
    if model_type in ("phi3", "phi4_multimodal") and not details.keys() & {"factor", "attention_factor"}:
        # Their older classes refuse any further key.
        return {"type": kind, **{key: details[key] for key in ("short_factor", "long_factor") if key in details}}
    return {"rope_type": kind, "type": rope.get("type", kind), **details}


def _rotary(section: dict[str, Any], model_type: str) -> None:
    rope, scaling = section.get("rope_parameters") or {}, section.get("rope_scaling") or {}
    if scaling == _scaling(rope.get("full_attention") or rope, model_type):  # it is said both ways already
        scaling = {}
    if _is_layered(rope):
        if keys := next((keys for start, keys in _LAYERED.items() if model_type.startswith(start)), None):
            full = rope.get("full_attention") or {}
            full.update(scaling)
            for key, layer in zip(keys[::-1], (rope.get("sliding_attention") or {}, full), strict=True):
                if "rope_theta" in layer:
                    section[key] = layer["rope_theta"]
            section["rope_scaling"] = _scaling(full, model_type)
        return
    if "rope_parameters" not in section and not scaling.keys() & set(_HOISTED):
        return
    rope = scaling or rope
    for key in (key for key in _HOISTED if rope.get(key) is not None):
        section[key] = rope[key]
        if model_type.startswith("gpt_neox"):
            section[_NEOX_NAMES[key]] = rope[key]
    if model_type.startswith("phi") and "original_max_position_embeddings" in rope:
        section.setdefault("original_max_position_embeddings", rope["original_max_position_embeddings"])
    section["rope_scaling"] = _scaling(rope, model_type)
    if scaling:  # llama.cpp would prefer the other key
        section["rope_parameters"] = {**{key: section[key] for key in _HOISTED if key in section}, **scaling}


def _config(texts: Texts) -> None:
    config = texts.draft(CONFIG)
    for section in _sections(config):
        _rotary(section, str(section.get("model_type") or config.get("model_type")))
        if section.get("dtype"):
            section["torch_dtype"] = section["dtype"]
        if "_sliding_window_pattern" in section:
            section.setdefault("sliding_window_pattern", section["_sliding_window_pattern"])
    if config.get("tokenizer_class") in _GENERIC_TOKENIZERS:
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    # transformers 5 calls every T5 tied. In 4, that would share the head and rescale what it reads.
    by_5 = str(config.get("transformers_version")).startswith("5.")
    if config.get("scale_decoder_outputs") is False or (by_5 and config.get("model_type") in ("mt5", "umt5")):
        config["tie_word_embeddings"] = False
    texts.write(CONFIG, config)


def _tokenizer_config(texts: Texts) -> None:
    config = texts.draft(TOKENIZER_CONFIG)
    if config.get("tokenizer_class") in _GENERIC_TOKENIZERS:
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
        config.setdefault("model_input_names", ["input_ids", "attention_mask"])
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    if named := config.pop("model_specific_special_tokens", None):
        config["extra_special_tokens"] = {**named, **(config.get("extra_special_tokens") or {})}
    for role, token in (framing(texts) or {}).items():
        stated = f"add_{role}" in config or str(config.get("tokenizer_class")).startswith(FRAMED_BY_CONFIG)
        if stated and token in (None, token_for(role, texts)):
            config[f"add_{role}"] = bool(token)
    is_byte_level = (texts.json(TOKENIZER).get("decoder") or {}).get("type") == "ByteLevel"
    if is_byte_level and str(config.get("tokenizer_class")).startswith("LlamaTokenizer"):
        # DeepSeek's. transformers 5 would rebuild it as SentencePiece, and lose all spaces.
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
        config.setdefault("model_input_names", ["input_ids", "attention_mask"])
    if templates := template_files(texts):
        listed = [{"name": name, "template": template} for name, template in templates.items()]
        config["chat_template"] = templates[DEFAULT] if list(templates) == [DEFAULT] else listed
    texts.write(TOKENIZER_CONFIG, config)


def _word_pieces(texts: Texts) -> None:
    """transformers 5 no longer writes vocab.txt, and 3 reads nothing else."""
    model = texts.json(TOKENIZER).get("model", {})
    if model.get("type") == "WordPiece" and "vocab.txt" not in texts:
        tokens = sorted(model["vocab"], key=model["vocab"].get)
        if [model["vocab"][token] for token in tokens] == list(range(len(tokens))):
            texts.contents["vocab.txt"] = "".join(f"{token}\n" for token in tokens).encode()


def make_portable(texts: Texts, has_code: bool = True) -> None:
    for name in (CONFIG, TOKENIZER_CONFIG):
        if not has_code and "auto_map" in texts.json(name):  # it would name files that are not exported
            texts.write(name, {key: value for key, value in texts.json(name).items() if key != "auto_map"})
    _config(texts)
    _tokenizer_config(texts)
    _word_pieces(texts)
