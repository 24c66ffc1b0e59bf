"""Write Llama-shaped models with seeded random weights, for benchmarks and tests."""

from __future__ import annotations

import json
import math
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.json", "merges.txt")
_POOL_WEIGHTS = 1 << 24
_ITEM_BYTES = {"BF16": 2, "F16": 2, "F32": 4}

Shapes = dict[str, tuple[int, ...]]


def write_safetensors(path: Path, entries: dict[str, tuple[str, tuple[int, ...]]], data: Iterable[Any]) -> None:
    """`entries` gives each tensor's dtype and shape, and `data` all their bytes in order."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, (dtype, shape) in entries.items():
        size = math.prod(shape) * _ITEM_BYTES[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset := offset + size]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(data)


def _shapes(vocabulary: int, layers: int, width: int, hidden: int, experts: int) -> Shapes:
    shapes: Shapes = {"model.embed_tokens.weight": (vocabulary, width), "model.norm.weight": (width,)}
    for layer in (f"model.layers.{index}" for index in range(layers)):
        shapes |= {f"{layer}.{norm}_layernorm.weight": (width,) for norm in ("input", "post_attention")}
        shapes |= {f"{layer}.self_attn.{part}_proj.weight": (width, width) for part in "qkvo"}
        blocks = [f"block_sparse_moe.experts.{index}" for index in range(experts)] or ["mlp"]
        gate, down, up = ("w1", "w2", "w3") if experts else ("gate_proj", "down_proj", "up_proj")
        for block in blocks:
            shapes |= {f"{layer}.{block}.{part}.weight": (hidden, width) for part in (gate, up)}
            shapes[f"{layer}.{block}.{down}.weight"] = (width, hidden)
        if experts:
            shapes[f"{layer}.block_sparse_moe.gate.weight"] = (experts, width)
    return shapes


def _encoded(values: NDArray[np.float32], dtype: str) -> NDArray[Any]:
    if dtype == "BF16":
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return values.astype({"F16": np.float16, "F32": np.float32}[dtype])


def write_random_model(
    folder: Path, like: Path, layers: int, width: int, hidden: int, experts: int = 0, dtype: str = "BF16"
) -> Path:
    """The tokenizer and the rest of the config come from the Llama model in `like`. With experts it is a Mixtral."""
    folder.mkdir(parents=True)
    for name in TOKENIZER_FILES:
        shutil.copyfile(like / name, folder / name)
    config = json.loads((like / "config.json").read_bytes()) | {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_attention_heads": width // 64,
        "num_key_value_heads": width // 64,
        "tie_word_embeddings": True,
        "torch_dtype": {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}[dtype],
    }
    if experts:
        mixtral = {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral", "sliding_window": None}
        config |= {**mixtral, "num_local_experts": experts, "num_experts_per_tok": 2}
    (folder / "config.json").write_text(json.dumps(config))

    shapes, random = _shapes(config["vocab_size"], layers, width, hidden, experts), np.random.default_rng(0)
    # Windows of one pool: drawing billions of numbers would take minutes.
    pool = _encoded(random.standard_normal(2 * _POOL_WEIGHTS, np.float32) * np.float32(0.03), dtype)

    def pieces() -> Iterable[Any]:
        for shape in shapes.values():
            if len(shape) == 1:
                yield _encoded(np.ones(shape, np.float32), dtype).data
                continue
            for done in range(0, math.prod(shape), _POOL_WEIGHTS):
                yield pool[random.integers(_POOL_WEIGHTS) :][: min(_POOL_WEIGHTS, math.prod(shape) - done)].data

    write_safetensors(folder / "model.safetensors", {name: (dtype, shape) for name, shape in shapes.items()}, pieces())
    return folder


def read_safetensors(path: Path) -> dict[str, tuple[str, tuple[int, ...], bytes]]:
    raw = path.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    return {
        name: (
            entry["dtype"],
            tuple(entry["shape"]),
            raw[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]],
        )
        for name, entry in json.loads(raw[8:start]).items()
        if name != "__metadata__"
    }


def save_tensors(path: Path, tensors: dict[str, tuple[str, tuple[int, ...], bytes]]) -> None:
    write_safetensors(path, {name: tensor[:2] for name, tensor in tensors.items()}, (t[2] for t in tensors.values()))
