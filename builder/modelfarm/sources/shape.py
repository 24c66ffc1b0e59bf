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
# By the ending of a model's class. The names are those of transformers' pipelines and of optimum.
_TEXT_TASKS = {
    "ForMaskedLM": "fill-mask",
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForPreTraining": "feature-extraction",
    "Model": "feature-extraction",
}
GENERATION, TEXT_TO_TEXT = "text-generation", "text2text-generation"


@dataclass(frozen=True)
class Shape:
    kind: str  # CAUSAL, EMBEDDING, or words for another kind
    task: str | None  # what it takes and gives; None if it has no reference
    weight_bytes: int
    weights: int
    vocabulary: int
    width: int
    layers: int
    model_type: str
    has_experts: bool
    pickled: bool


def _kind(config: dict[str, Any], stages: set[str]) -> str:
    architecture = str((config.get("architectures") or [""])[0])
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


def _task(config: dict[str, Any], kind: str, stages: set[str]) -> str | None:
    architecture = str(config["architectures"][0])
    if kind == CAUSAL:
        return GENERATION
    if architecture.endswith(("ForImageClassification", "ForImageClassificationWithTeacher")):
        return "image-classification"
    if "vision_config" in config or "encoder" in config or "num_mel_bins" in config or "conv_dim" in config:
        return None  # several modalities, or sound
    if "num_channels" in config and "vocab_size" not in config:
        return "image-feature-extraction" if architecture.endswith("Model") else None
    if config.get("is_encoder_decoder") and architecture.endswith(("ForConditionalGeneration", "MTModel", "HeadModel")):
        return TEXT_TO_TEXT
    by_class = next((task for ending, task in _TEXT_TASKS.items() if architecture.endswith(ending)), None)
    task = "feature-extraction" if "Pooling" in stages else by_class
    needs_decoder_inputs = config.get("is_encoder_decoder") and "Encoder" not in architecture
    return None if task == "feature-extraction" and needs_decoder_inputs else task


def shape_of(sizes: Mapping[str, int], read: Reader) -> Shape:
    config = read_object("config.json", read)
    if not config.get("architectures") or not isinstance(config["architectures"], list):
        raise FarmError('config.json names no `architectures`.\nAdd the model\'s class, such as ["LlamaForCausalLM"].')
    text = {**config, **(config.get("text_config") or {})}

    def number(*keys: str) -> int:
        return next((text[key] for key in keys if isinstance(text.get(key), int)), 0)

    weight_bytes = sum(size for name, size in sizes.items() if is_weights(name))
    half = "16" in str(text.get("dtype") or text.get("torch_dtype"))
    modules = read_object("modules.json", read) if "modules.json" in sizes else []
    stages = {str(module.get("type")).rpartition(".")[2] for module in modules}
    kind = _kind(config, stages)
    return Shape(
        kind=kind,
        task=_task(config, kind, stages),
        weight_bytes=weight_bytes,
        weights=weight_bytes // (2 if half else 4),
        vocabulary=number("vocab_size", "padded_vocab_size") or (0 if "num_channels" in config else _LARGE_VOCABULARY),
        width=number("hidden_size", "n_embd", "d_model", "dim"),
        layers=number("num_hidden_layers", "n_layer", "num_layers", "n_layers"),
        model_type=str(config.get("model_type")),
        has_experts=number("num_local_experts", "num_experts", "n_routed_experts") > 1,
        pickled=any(name.endswith(".bin") and "/" not in name for name in sizes),
    )
