"""What a model's config says about its layers, in the terms of a TensorRT-LLM checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from modelfarm.core.errors import FarmError

_PLAIN_MLP = ("GPT2LMHeadModel", "GPTBigCodeForCausalLM", "Starcoder2ForCausalLM", "PhiForCausalLM")
# Their activations overflow float16.
_NEED_BF16 = ("Gemma2ForCausalLM", "Gemma3ForCausalLM")
# With a `sliding_window`, every so many layers see the whole context all the same. 0 is none of them.
_FULL_LAYER_EVERY = {
    "MistralForCausalLM": 0,
    "Phi3ForCausalLM": 0,
    "Starcoder2ForCausalLM": 0,
    "Gemma2ForCausalLM": 2,
    "Gemma3ForCausalLM": 6,
}
_USUAL_CONTEXT = 2048


@dataclass(frozen=True)
class Network:
    architecture: str
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    rotary_base: float | None
    scaling: str | None
    factor: float
    partly_rotary: bool
    windows: tuple[int, ...]  # how far back each layer sees, as a pattern that repeats; empty if all see everything

    @property
    def dtype(self) -> str:
        return "bf16" if self.architecture in _NEED_BF16 else "fp16"

    @property
    def traits(self) -> list[str]:
        """What a release must understand besides the architecture, by the names in releases.yaml."""
        own_head_size = self.head_size * self.heads != self.width and not self.architecture.startswith("Gemma")
        present = {
            f"{self.scaling} rotary scaling": self.scaling,
            "a head size of its own": own_head_size,
            "partly rotary heads": self.partly_rotary and self.architecture != "PhiForCausalLM",
        }
        return [trait for trait, has in present.items() if has]

    def splits(self, ranks: int) -> bool:
        """Key-value heads are shared out, or else repeated."""
        evenly = self.heads % ranks == 0 and self.hidden % ranks == 0
        return evenly and (self.kv_heads % ranks == 0 or ranks % self.kv_heads == 0)

    def matrices(self, ranks: int) -> dict[str, list[int]]:
        """One layer's outputs and inputs on one rank."""
        attention, hidden = self.heads // ranks * self.head_size, self.hidden // ranks
        keys = max(1, self.kv_heads // ranks) * self.head_size
        fused = self.architecture == "Phi3ForCausalLM"
        gate = {} if fused or self.architecture in _PLAIN_MLP else {"mlp.gate": [hidden, self.width]}
        return {
            "attention.qkv": [attention + 2 * keys, self.width],
            "attention.dense": [self.width, attention],
            "mlp.fc": [2 * hidden if fused else hidden, self.width],
            **gate,
            "mlp.proj": [self.width, hidden],
        }

    def awq_block(self, ranks: int) -> int | None:
        """The kernels have these two sizes."""
        inputs = [columns for _, columns in self.matrices(ranks).values()]
        return next((block for block in (128, 64) if all(size % block == 0 for size in inputs)), None)


def _windows(config: Mapping[str, Any], context: int) -> tuple[int, ...]:
    every, window = _FULL_LAYER_EVERY.get(config["architectures"][0]), config.get("sliding_window")
    if every is None or not isinstance(window, int) or not 0 < window < context:
        return ()
    if not every:
        return (window,)
    if kinds := config.get("layer_types"):
        return tuple(window if kind == "sliding_attention" else context for kind in kinds)
    return (*[window] * ((config.get("sliding_window_pattern") or every) - 1), context)


def network_of(config: Mapping[str, Any]) -> Network:
    def number(*keys: str, default: int = 0) -> int:
        found = next((config[key] for key in keys if isinstance(config.get(key), int) and config[key] > 0), default)
        if not found:
            raise FarmError(f"its config.json gives no `{keys[0]}`.\nTensorRT-LLM takes plain causal language models.")
        return int(found)

    if config.get("quantization_config"):
        raise FarmError("its weights are quantized already.\nName the model that they were made from.")
    width, heads = number("hidden_size", "n_embd"), number("num_attention_heads", "n_head")
    rope = {**config, **(config.get("rope_scaling") or {}), **(config.get("rope_parameters") or {})}
    scaling = rope.get("rope_type") or rope.get("type")
    context = number("max_position_embeddings", "n_positions", default=_USUAL_CONTEXT)
    return Network(
        architecture=str(config["architectures"][0]),
        layers=number("num_hidden_layers", "n_layer"),
        width=width,
        hidden=number("intermediate_size", "n_inner", default=4 * width),
        heads=heads,
        kv_heads=1 if config.get("multi_query") else number("num_key_value_heads", default=heads),
        head_size=number("head_dim", default=width // heads),
        vocabulary=number("vocab_size"),
        context=context,
        rotary_base=rope.get("rope_theta"),
        scaling=None if scaling == "default" else scaling,
        factor=float(rope.get("factor") or 1),
        partly_rotary=(rope.get("partial_rotary_factor") or 1) < 1,
        windows=_windows(config, context),
    )
