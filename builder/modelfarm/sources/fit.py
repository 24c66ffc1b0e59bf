"""Whether the weights are what the config and the tokenizer call for.

Only what is certain from names and shapes is an error. Loading the original for verification catches the rest.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from .findings import WARNING, Finding, some_of
from .headers import Tensors
from .texts import text_config
from .vocabulary import Vocabulary

_EMBEDDING = re.compile(
    r"(^|\.)(embed_tokens|wte|word_embeddings|tok_embeddings|embed_in|shared)(\.base_layer)?\.weight$"
)
_HEAD = re.compile(r"head|embed_out|ff_out|(^|\.)output(_layer|_projection)?\.weight$")
_LAYER = re.compile(r"(.*?\b(?:layers?|h|blocks?))\.(\d+)\.(.+)")
_MEDIA_PLACEHOLDER = re.compile(r"<.*(image|audio|video).*>")
# Their tensors have Llama's names and shapes.
_LIKE_LLAMA = {"llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "granite", "smollm3"}
_UNTIED_BY_DEFAULT = {"llama", "mistral", "mixtral", "qwen2", "qwen3", "phi", "phi3", "gpt_neox", "gptj"}
# Each of their layers has the same tensors.
_UNIFORM = _LIKE_LLAMA | {
    "mixtral", "phi", "phi3", "gpt2", "gptj", "gpt_neox", "opt", "bloom",
    "bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "electra", "vit", "dinov2",
}  # fmt: skip
# Their embedding has rows beyond `vocab_size`.
_EXTRA_ROWS = {"mllama", "mllama_text_model", "moshi", "kyutai_speech_to_text", "cpmant"}
_QUANTIZED_NAME = re.compile(r"\.(qweight|qzeros|weight_packed|weight_scale(_inv)?|absmax|SCB)$")
# Some models are released in no other form. Each format says whether its converter reads them.
RELEASE_QUANTIZATIONS = ("fp8", "mxfp4")
_RIGHT_CONFIG = "Use the config.json that was saved with these weights, or save the model again whole."


def quantization_of(config: Mapping[str, Any]) -> str | None:
    given = text_config(config).get("quantization_config") or config.get("quantization")
    return str(given.get("quant_method") or "an unnamed method") if isinstance(given, dict) else None


def quantization(config: Mapping[str, Any], tensors: Tensors) -> Iterator[Finding]:
    packed = (name for name, t in tensors.items() if _QUANTIZED_NAME.search(name) or t.dtype.startswith("F8"))
    remedy = "Name the 16-bit or 32-bit model that it was made from."
    if (method := quantization_of(config)) in RELEASE_QUANTIZATIONS:
        yield Finding(f"it is already quantized ({method}), so further quantizing compounds the loss", remedy, WARNING)
    elif sign := method or next(packed, None):
        yield Finding(f"it is already quantized ({sign})", remedy)


def embedding_rows(tensors: Tensors) -> list[int]:
    return [t.shape[0] for name, t in tensors.items() if t.shape and len(t.shape) == 2 and _EMBEDDING.search(name)]


def _vocabulary_size(config: Mapping[str, Any], tensors: Tensors) -> Iterator[Finding]:
    rows, nested = embedding_rows(tensors), [part for part in config.values() if isinstance(part, dict)]
    sizes = [part["vocab_size"] for part in (config, *nested) if isinstance(part.get("vocab_size"), int)]
    stated = "vocab_size" in (config.get("text_config") or config) and config.get("model_type") not in _EXTRA_ROWS
    if rows and sizes and stated and not set(rows) & set(sizes):
        yield Finding(f"config.json has `vocab_size: {sizes[-1]}`, and the embedding has {rows[0]} rows", _RIGHT_CONFIG)


def _head(config: Mapping[str, Any], tensors: Tensors) -> Iterator[Finding]:
    tied = config.get("tie_word_embeddings", config.get("model_type") not in _UNTIED_BY_DEFAULT)
    generates = str((config.get("architectures") or [""])[0]).endswith(("ForCausalLM", "LMHeadModel"))
    if tied or not generates or "text_config" in config or any(map(_HEAD.search, tensors)):
        return
    rows = embedding_rows(tensors)
    as_tall = [t for t in tensors.values() if t.shape and len(t.shape) == 2 and set(t.shape) & set(rows)]
    if any(map(_EMBEDDING.search, tensors)) and (len(as_tall) < 2 or config.get("model_type") in _UNIFORM):
        yield Finding(
            "the weights lack lm_head.weight, though config.json says that the output head is separate",
            "Save the model again whole, or set `tie_word_embeddings: true` if the head is shared.",
        )


def _layers(config: Mapping[str, Any], tensors: Tensors) -> Iterator[Finding]:
    key = next((key for key in ("num_hidden_layers", "n_layer", "n_layers") if isinstance(config.get(key), int)), None)
    layers: dict[int, set[str]] = defaultdict(set)
    stacks = set()
    for found in filter(None, map(_LAYER.fullmatch, tensors)):
        if found[3].endswith(("weight", "gamma")):
            stacks.add(found[1])
            layers[int(found[2])].add(found[3])
    if not key or len(stacks) != 1 or config.get("model_type") not in _UNIFORM:
        return
    (stack,), count, parts = stacks, config[key], set().union(*layers.values())
    if max(layers) + 1 < count:
        yield Finding(f"config.json has `{key}: {count}`, and the weights end at layer {max(layers)}", _RIGHT_CONFIG)
    elif missing := [f"{stack}.{n}.{part}" for n in range(count) for part in sorted(parts - layers[n])]:
        yield Finding(f"the weights lack {some_of(missing)}", "Save or download the model again whole.")
    elif max(layers) >= count:
        cause = f"config.json has `{key}: {count}`, so the last {max(layers) + 1 - count} layers are not used"
        yield Finding(cause, _RIGHT_CONFIG, WARNING)


def _llama_shapes(config: Mapping[str, Any], tensors: Tensors) -> Iterator[Finding]:
    width, hidden, heads = (config.get(key) for key in ("hidden_size", "intermediate_size", "num_attention_heads"))
    if config.get("model_type") not in _LIKE_LLAMA or not (width and hidden and heads):
        return
    expected = {"embed_tokens": None, "norm": (width,), "layers.0.mlp.down_proj": (width, hidden)}
    derived = config["model_type"] in ("llama", "mistral", "qwen2")  # the others default to a fixed size
    if head := config.get("head_dim") or (derived and width // heads):
        expected["layers.0.self_attn.q_proj"] = (heads * head, width)
        if shared := config.get("num_key_value_heads"):
            expected["layers.0.self_attn.k_proj"] = (shared * head, width)
    for part, shape in expected.items():
        name = next((name for name in tensors if f".{name}".endswith(f".{part}.weight")), None)
        # Of two tied tensors, either may be the one that was saved.
        if not name and not (part == "embed_tokens" and "lm_head.weight" in tensors):
            yield Finding(f"the weights lack model.{part}.weight", _RIGHT_CONFIG)
        elif name and shape and (found := tensors[name].shape) and found != shape:
            yield Finding(f"{name} has the shape {list(found)}, and config.json calls for {list(shape)}", _RIGHT_CONFIG)


def against_config(config: Mapping[str, Any], tensors: Tensors, headless: bool = False) -> Iterator[Finding]:
    """An embedding model made from a decoder may keep that class in its config, and drop the head."""
    for check in (_vocabulary_size, *([] if headless else [_head]), _layers, _llama_shapes):
        yield from check(config, tensors)


def against_tokenizer(rows: int, vocabulary: Vocabulary, mask: str | None) -> Iterator[Finding]:
    """A text model may share its tokenizer with a multimodal sibling, and BART's fine-tunes drop the mask's row."""
    beyond = [t for t, i in vocabulary.ids.items() if i >= rows and t != mask and not _MEDIA_PLACEHOLDER.fullmatch(t)]
    if beyond:
        tokens = max(vocabulary.ids.values()) + 1
        yield Finding(
            f"the tokenizer has {tokens} tokens and the embedding only {rows} rows: {some_of(beyond)} have none",
            "Call `model.resize_token_embeddings(len(tokenizer))` and save again, or remove the added tokens.",
        )
