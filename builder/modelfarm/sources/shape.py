"""What planning needs to know about a model, from its config and the sizes of its files."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from modelfarm.core.errors import FarmError

from .selection import Reader, is_weights, read_object

CAUSAL, EMBEDDING = "causal", "embedding"
_LARGE_VOCABULARY = 262_144  # for configs that leave it to their class's default
_ENCODER_ENDINGS = ("Model", "ForMaskedLM", "ForPreTraining")


@dataclass(frozen=True)
class Shape:
    kind: str  # CAUSAL, EMBEDDING, or words for a kind that has no reference
    weight_bytes: int
    weights: int
    vocabulary: int
    width: int
    layers: int
    model_type: str
    has_experts: bool


def _kind(config: dict[str, Any], modules: list[dict[str, Any]]) -> str:
    architecture = str((config.get("architectures") or [""])[0])
    stages = {str(module.get("type")).rpartition(".")[2] for module in modules}
    if config.get("is_encoder_decoder"):
        return "an encoder-decoder"
    if extra := stages - {"Transformer", "Pooling", "Normalize"}:
        return f"an embedding model with a {min(extra)} module"
    if "Pooling" in stages:
        return EMBEDDING
    generates = architecture.endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration"))
    if generates or "AutoModelForCausalLM" in config.get("auto_map", ()):
        return CAUSAL
    return EMBEDDING if architecture.endswith(_ENCODER_ENDINGS) else f"a {architecture}"


def shape_of(sizes: Mapping[str, int], read: Reader) -> Shape:
    config = read_object("config.json", read)
    if not isinstance(config, dict) or not config.get("architectures"):
        raise FarmError('config.json names no `architectures`.\nAdd the model\'s class, such as ["LlamaForCausalLM"].')
    text = {**config, **(config.get("text_config") or {})}

    def number(*keys: str) -> int:
        return next((text[key] for key in keys if isinstance(text.get(key), int)), 0)

    weight_bytes = sum(size for name, size in sizes.items() if is_weights(name))
    half = "16" in str(text.get("dtype") or text.get("torch_dtype"))
    return Shape(
        kind=_kind(config, read_object("modules.json", read) if "modules.json" in sizes else []),
        weight_bytes=weight_bytes,
        weights=weight_bytes // (2 if half else 4),
        vocabulary=number("vocab_size", "padded_vocab_size") or _LARGE_VOCABULARY,
        width=number("hidden_size", "n_embd", "d_model", "dim"),
        layers=number("num_hidden_layers", "n_layer", "num_layers", "n_layers"),
        model_type=str(config.get("model_type")),
        has_experts=number("num_local_experts", "num_experts", "n_routed_experts") > 1,
    )
