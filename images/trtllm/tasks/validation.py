"""Check checkpoints and engines from their files. NVIDIA's programs ignore some flags without a word."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.step import StepError

Json = dict[str, Any]

_FLOATS = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_BYTES = ("I8", "U8", "F8_E4M3")
# Quantized matrices may be padded to the kernels' tiles.
_PADDING = 128
_SHOWN = 4


def refuse(what: str, faults: Iterator[str]) -> None:
    if found := list(faults):
        more = [f"and {len(found) - _SHOWN} more"] if len(found) > _SHOWN else []
        remedy = "Try a later toolchain, or another precision."
        raise StepError("\n".join([f"the {what} is not what was asked for.", *found[:_SHOWN], *more, remedy]))


def read_config(path: Path) -> Json:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        raise StepError(f"no readable {path.name} was written.\nThe step's log says more.") from None


def read_tensors(path: Path) -> Json:
    """The header of a whole safetensors file."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        tensors: Json = json.loads(file.read(start - 8)) if 8 < start <= size else {}
    tensors.pop("__metadata__", None)
    if not tensors or start + max(tensor["data_offsets"][1] for tensor in tensors.values()) != size:
        raise StepError(f"{path.name} is cut short.\nCheck the store's free space, and build again.")
    return tensors


def differences(found: Json, wanted: Json) -> Iterator[str]:
    return (f"{key} is {found.get(key)}, not {value}" for key, value in wanted.items() if found.get(key) != value)


def quantization_faults(quantization: Json, expected: Json) -> Iterator[str]:
    algorithm = quantization.get("quant_algo")
    family = "W8A8_SQ" if str(algorithm).startswith("W8A8_SQ") else algorithm
    wanted = {"quant_algo": expected["algorithm"], "kv_cache_quant_algo": expected["kv_cache"]}
    return differences({**quantization, "quant_algo": family}, wanted)


def _config_faults(config: Json, expected: Json) -> Iterator[str]:
    names = {"dtype": "dtype", "num_hidden_layers": "layers", "hidden_size": "width", "num_attention_heads": "heads"}
    yield from differences(config, {key: expected[name] for key, name in names.items()})
    mapping = {"tp_size": 1, "pp_size": 1, **config.get("mapping", {})}
    yield from differences(mapping, {"tp_size": expected["tp"], "pp_size": expected["pp"]})
    yield from quantization_faults(config.get("quantization") or {}, expected)
    base = config.get("rotary_base") or config.get("rope_theta") or 10000
    if expected["rotary_base"] and not math.isclose(base, expected["rotary_base"]):
        yield f"rotary_base is {base}, not {expected['rotary_base']}"
    if expected["rotary_scaling"] and not config.get("rotary_scaling"):
        yield "rotary_scaling is lost"


def _rank_files(folder: Path, suffix: str, expected: Json) -> list[Path]:
    names = [f"rank{rank}{suffix}" for rank in range(expected["tp"] * expected["pp"])]
    if (found := {path.name for path in folder.glob(f"*{suffix}")}) != set(names):
        written = ", ".join(sorted(found)) or f"no {suffix} file"
        raise StepError(f"{written} was written, not {', '.join(names)}.\nThe step's log says more.")
    return [folder / name for name in names]


def _holds_packed(weight: Json, matrix: list[int], bits: int) -> bool:
    """Four-bit weights are paired along the outputs. Which axis comes first depends on the algorithm."""
    shape, wanted = weight["shape"], (matrix[0] * bits // 8, matrix[1])
    if weight["dtype"] not in _BYTES or len(shape) != 2:
        return False
    return any(
        all(least <= size < least + _PADDING for size, least in zip(order, wanted, strict=True))
        for order in (shape, shape[::-1])
    )


def _matrix_faults(tensors: Json, name: str, shape: list[int], expected: Json) -> Iterator[str]:
    if not (weight := tensors.get(f"{name}.weight")):
        yield f"{name}.weight is missing"
    elif not expected["algorithm"]:
        wanted = {"dtype": _FLOATS[expected["dtype"]], "shape": shape}
        yield from (f"{name}.weight: {fault}" for fault in differences(weight, wanted))
    elif not _holds_packed(weight, shape, expected["bits"]):
        yield f"{name}.weight is {weight['dtype']} {weight['shape']}, not {shape} in {expected['bits']} bits"
    elif not {f"{name}.per_channel_scale", f"{name}.weights_scaling_factor"} & tensors.keys():
        yield f"{name} has no scales"


def _rank_faults(tensors: Json, stage: int, expected: Json) -> Iterator[str]:
    layers = sorted({found.group() for name in tensors if (found := re.match(r"transformer\.layers\.\d+", name))})
    if len(layers) != expected["layers"] // expected["pp"]:
        yield f"it has {len(layers)} layers, not {expected['layers'] // expected['pp']}"
    for layer in layers:
        for name, shape in expected["matrices"].items():
            yield from _matrix_faults(tensors, f"{layer}.{name}", shape, expected)
        if expected["kv_cache"] == "INT8" and f"{layer}.attention.kv_cache_scaling_factor" not in tensors:
            yield f"{layer} has no scale for its KV cache"
    embedding = tensors.get("transformer.vocab_embedding.weight", {"shape": [0]})
    if stage == 0 and math.prod(embedding["shape"]) < expected["vocabulary"] * expected["width"] // expected["tp"]:
        yield "transformer.vocab_embedding.weight is missing or too small"
    if stage == expected["pp"] - 1 and "transformer.ln_f.weight" not in tensors:
        yield "transformer.ln_f.weight is missing"


def checkpoint_faults(folder: Path, expected: Json) -> Iterator[str]:
    yield from _config_faults(read_config(folder / "config.json"), expected)
    for rank, path in enumerate(_rank_files(folder, ".safetensors", expected)):
        faults = _rank_faults(read_tensors(path), rank // expected["tp"], expected)
        yield from (f"{path.name}: {fault}" for fault in faults)


def engine_faults(folder: Path, params: Json, version: str | None) -> Iterator[str]:
    config, expected = read_config(folder / "config.json"), params["expected"]
    yield from differences(config, {"version": version})
    yield from _config_faults(config.get("pretrained_config", {}), expected)
    built = config.get("build_config", {})
    if built.get("max_seq_len"):
        built = {**built, "max_output_len": built["max_seq_len"] - params["limits"]["max_input_len"]}
    yield from differences(built, params["limits"])
    yield from differences(built.get("plugin_config", {}), {"gemm_plugin": params["gemm_plugin"]})
    weights = sum(map(math.prod, expected["matrices"].values())) * expected["layers"] // expected["pp"]
    least = weights * min(expected["bits"], 16) // 8
    for path in _rank_files(folder, ".engine", expected):
        if path.stat().st_size < least:
            yield f"{path.name} has {path.stat().st_size} bytes, and its weights alone take {least}"
