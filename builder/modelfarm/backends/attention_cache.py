"""What a context costs when the model runs, for the report's advice on memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from modelfarm.sources.shape import CAUSAL, Shape


def cache_per_token(config: Mapping[str, Any], shape: Shape) -> int:
    """Bytes of 16-bit keys and values. Sliding windows and compressed caches take less."""
    if shape.kind != CAUSAL:
        return 0
    text = config["text_config"] if isinstance(config.get("text_config"), dict) else config
    sizes = {key: value for key, value in text.items() if isinstance(value, int) and value > 0}
    heads = sizes.get("num_attention_heads", 1)
    return 4 * shape.layers * sizes.get("num_key_value_heads", heads) * sizes.get("head_dim", shape.width // heads)
