"""TensorRT-LLM's precisions."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    bits: int
    spellings: str
    algorithm: str | None = None  # how a checkpoint's `quant_algo` starts
    oldest_gpu: int = 0
    instead: str = ""  # the nearest one, for a GPU that is too old
    calibrated: bool = False


PRECISIONS = {
    "fp32": Precision(32, "float32 f32"),
    "fp16": Precision(16, "float16 f16"),
    "bf16": Precision(16, "bfloat16", oldest_gpu=80, instead="fp16"),
    "int8": Precision(8, "int8_wo w8a16", "W8A16"),
    "int4": Precision(4, "int4_wo w4a16", "W4A16"),
    "int8-sq": Precision(8, "int8_sq smoothquant w8a8", "W8A8_SQ", 80, "int8", calibrated=True),
    "fp8": Precision(8, "", "FP8", 89, "int8", calibrated=True),
    "int4-awq": Precision(4, "int4_awq awq", "W4A16_AWQ", 80, "int4", calibrated=True),
}
SPELLINGS = {typed.upper(): name for name, kind in PRECISIONS.items() for typed in (name, *kind.spellings.split())}
DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
# Their bytes are reordered for the converting GPU's kernels.
WEIGHT_ONLY = ("int8", "int4")
# trtllm-build refuses integer weights and KV caches on these GPUs.
NO_INTEGERS = range(100, 120)
INTEGERS = (*WEIGHT_ONLY, "int8-sq", "int4-awq")
WITHOUT_ENGINES = ("fp8", "int4-awq")
