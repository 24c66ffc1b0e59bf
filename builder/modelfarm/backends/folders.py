"""The parts of a Hugging Face folder, for formats that export one."""

from __future__ import annotations

from modelfarm.core.graph import Layer, View

from .base import Graph, Source

WEIGHT_FILES = ("*.safetensors", "*.bin", "*.safetensors.index.json", "*.bin.index.json")
_SPELLINGS = {"fp32": "FP32 F32 FLOAT32", "fp16": "FP16 F16 FLOAT16 HALF", "bf16": "BF16 BFLOAT16"}
FLOAT_SPELLINGS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def weights_and_config(source: Source, graph: Graph, *more: str) -> View:
    """All that decides the weights, so that a change to the tokenizer or the README converts nothing again."""
    return graph.view(Layer(source.files, (*WEIGHT_FILES, "config.json", *more), without=("*/*",)))


def companions(source: Source) -> tuple[Layer, Layer]:
    """All but the main weights: the configs, the tokenizer, the template, and sentence-transformers' modules."""
    return Layer(source.files, without=WEIGHT_FILES), Layer(source.files, ("*/*",))
