"""The commands of each TensorRT-LLM, from images/trtllm/releases.yaml."""

from __future__ import annotations

from functools import cache
from typing import Any

import yaml

from modelfarm.core.graph import Toolchain
from modelfarm.core.paths import IMAGES
from modelfarm.toolchains.table import YamlLoader

from .order import Order
from .precisions import DTYPES

Release = dict[str, Any]

# Engines are built only in containers, where these paths are fixed.
SCRIPTS, INPUTS, OUT = "/app", "/in", "/step/out0"
ENGINE = "tensorrt_llm/1"
REPOSITORY = "model_repository"
PASSAGES = 128
# Fused attention has no kernels for older ones.
_OLDEST_FUSED_ATTENTION = 80


def builds_engines(toolchain: Toolchain) -> bool:
    return "serving_image" not in toolchain.row


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def _changed(before: Release, changes: Release) -> Release:
    after = {**before, **changes}
    after |= {key: _changed(before.get(key, {}), part) for key, part in changes.items() if isinstance(part, dict)}
    return {key: value for key, value in after.items() if value is not None}


@cache
def _history() -> dict[str, Release]:
    return dict(yaml.load((IMAGES / "trtllm/releases.yaml").read_bytes(), YamlLoader))


@cache
def release_of(toolchain: Toolchain) -> Release:
    release: Release = {}
    for version, changes in _history().items():
        if _numbers(version) <= _numbers(toolchain.row["expects"]["tensorrt_llm"]):
            release = _changed(release, changes)
    return release


def _features(order: Order) -> list[str]:
    return [order.precision, *([f"kv-{order.kv_cache}"] if order.kv_cache else [])]


def script_for(order: Order, release: Release) -> Release | None:
    """The model's own converter where that can do it, or else the quantizer."""
    model = release["models"][order.network.architecture]
    converter = {**model, "script": release["converter"].format(folder=model["folder"])}
    offered = [converter, release["quantizer"]] if model.get("quantizer") else [converter]
    return next((script for script in offered if all(feature in script for feature in _features(order))), None)


def convert_command(order: Order, release: Release) -> list[str]:
    script, network = script_for(order, release), order.network
    assert script
    optional = {"tp": order.tp > 1, "pp": order.pp > 1, "scaled": network.scaling, "calibrated": order.is_calibrated}
    parts = ["always", *_features(order), "variant", *(part for part, applies in optional.items() if applies)]
    arguments = " ".join(script.get(part, "") for part in parts).format(
        source=f"{INPUTS}/source",
        out=OUT,
        dtype=DTYPES[order.dtype],
        tp=order.tp,
        pp=order.pp,
        block=network.awq_block(order.tp),
        passages=PASSAGES,
        scaling=network.scaling,
        factor=network.factor,
    )
    return ["python3", f"{SCRIPTS}/{script['script']}", *arguments.split()]


def build_command(order: Order, release: Release) -> list[str]:
    dtype = DTYPES[order.dtype]
    unfused = order.dtype == "fp32" or (order.architecture or _OLDEST_FUSED_ATTENTION) < _OLDEST_FUSED_ATTENTION
    arguments = [
        f"trtllm-build --checkpoint_dir {INPUTS}/checkpoint --output_dir {OUT}/{REPOSITORY}/{ENGINE}",
        f"--gemm_plugin {dtype if order.gemm_plugin else 'disable'}",
        f"--gpt_attention_plugin {dtype}",  # until 0.11 it is float16, whatever the checkpoint
        "--context_fmha disable" if unfused else "",
        f"--max_batch_size {order.batch} --max_input_len {order.input}",
        release["length"].format(output=order.output, total=order.input + order.output),
        f"--max_num_tokens {order.tokens_at_once}",
    ]
    return " ".join(arguments).split()
