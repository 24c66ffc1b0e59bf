"""Inputs of any shape for a model that is not a causal language model, and its outputs for them in float32."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.closeness import Arrays

from .float32 import InFloat32
from .loading import require_finite

TEXT_SHAPES = ((1, 9), (3, 32), (2, 96))  # rows and tokens
_USUAL_SIDE = 224
_WORDS_BETWEEN_ROWS = 37


def text_inputs(task: str, config: Any, tokenizer: Any, prose: str, rows: int, length: int) -> Arrays:
    """The first row fills the length. Later ones are shorter and padded, and are pairs where the model takes pairs."""
    words, encoded = prose.split(), []
    pads = tokenizer.pad_token is not None
    for row in range(rows):
        wanted = max(min(length, 6), length - row % 3 * length // 3) if pads else length
        passage = [words[(row * _WORDS_BETWEEN_ROWS + index) % len(words)] for index in range(wanted)]
        as_pair = row and wanted >= 6 and getattr(config, "type_vocab_size", 0) > 1
        parts = [passage[: wanted // 2], passage[wanted // 2 :]] if as_pair else [passage]
        encoded.append(tokenizer(*map(" ".join, parts), truncation=True, max_length=max(wanted, 3)))
    padded = tokenizer.pad(encoded) if pads else {name: [row[name] for row in encoded] for name in encoded[0]}
    inputs = {name: np.array(values, np.int64)[:, :length] for name, values in padded.items()}
    if not getattr(config, "type_vocab_size", 0):  # DistilBERT shares BERT's tokenizer, but takes no token types
        inputs.pop("token_type_ids", None)
    if task == "text2text-generation":
        start = np.full((rows, 1), config.decoder_start_token_id, np.int64)
        inputs["decoder_input_ids"] = np.concatenate([start, inputs["input_ids"][:, : length // 3]], axis=1)
    return inputs


def image_inputs(config: Any, rows: int, height: int, width: int) -> Arrays:
    """Seeded pictures with detail at every scale, as photographs have, and already normalized."""
    generator, pixels = torch.Generator().manual_seed(rows), torch.zeros(rows, config.num_channels, height, width)
    for cells in (2, 4, 8, 16, 32, 64):
        coarse = torch.randn(rows, config.num_channels, cells, cells, generator=generator)
        pixels += torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear") / cells**0.3
    return {"pixel_values": pixels.numpy()}


def image_size(config: Any, source: Path) -> tuple[int, int]:
    """What the model's own preprocessing gives it."""
    path = source / "preprocessor_config.json"
    settings = json.loads(path.read_bytes()) if path.exists() else {}
    cropped = settings.get("do_center_crop", True) and settings.get("crop_size")
    size = cropped or getattr(config, "image_size", None) or settings.get("size") or _USUAL_SIDE
    if isinstance(size, dict):
        size = [size.get(side) or size.get("shortest_edge", _USUAL_SIDE) for side in ("height", "width")]
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def usual_inputs(task: str, config: Any, source: Path, tokenizer: Any, prose: str) -> list[Arrays]:
    if task.startswith("image"):
        height, width = image_size(config, source)
        other = (height, width) if getattr(config, "image_size", None) else (height - 64, width + 32)
        return [image_inputs(config, *shape) for shape in ((1, height, width), (3, height, width), (2, *other))]
    longest = (getattr(config, "max_position_embeddings", None) or 512) - 2  # RoBERTa's positions start at 2
    # A decoder that classifies finds each row's last token by the padding, and without that takes one row only.
    one_row = task == "text-classification" and getattr(config, "pad_token_id", None) is None
    return [
        text_inputs(task, config, tokenizer, prose, 1 if one_row else rows, min(length, longest))
        for rows, length in TEXT_SHAPES
    ]


def outputs_of(model: Any, inputs: Arrays) -> Arrays:
    """A model with a head also gives the states beneath it, so that one reference serves an export without the head."""
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    with InFloat32():
        found = model(**tensors)
        if "logits" in found and model.base_model is not model and not model.config.is_encoder_decoder:
            found["last_hidden_state"] = model.base_model(**tensors).last_hidden_state
    names = [name for name in ("logits", "start_logits", "end_logits", "last_hidden_state") if name in found]
    for name in names:
        require_finite(found[name], model)
    return {name: found[name].float().numpy() for name in names}
