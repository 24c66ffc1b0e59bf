"""Write a source's weights as safetensors in one precision, with the config that says so."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from harness.output_file import OutputFile
from harness.step import Step, StepError
from harness.versions import record_packages
from harness.weights import not_finite

from .floats import DTYPES, INFINITY, as_numbers, converted, is_finite
from .stored import Stored, stored_tensors

PRECISIONS = {"fp32": ("F32", "float32"), "fp16": ("F16", "float16"), "bf16": ("BF16", "bfloat16")}
# transformers keeps these in float32 at any precision: rounding moves positions, or changes the chosen experts.
_NEVER_NARROWED = ("inv_freq", "e_score_correction_bias")


def _dtype_for(tensor: Stored, wanted: str) -> str:
    return wanted if tensor.dtype in INFINITY and not tensor.name.endswith(_NEVER_NARROWED) else tensor.dtype


def _size(tensor: Stored, wanted: str) -> int:
    return int(tensor.count * DTYPES[_dtype_for(tensor, wanted)].itemsize)


def _shards(tensors: list[Stored], wanted: str, largest: int) -> list[list[Stored]]:
    """Of about equal size, since they are written side by side."""
    total = sum(_size(tensor, wanted) for tensor in tensors)
    share, done = total / math.ceil(total / largest), 0
    shards: dict[int, list[Stored]] = {}
    for tensor in tensors:
        shards.setdefault(int((done + _size(tensor, wanted) / 2) // share), []).append(tensor)
        done += _size(tensor, wanted)
    # Wider types first keeps every tensor aligned.
    return [sorted(shard, key=lambda t: (-DTYPES[_dtype_for(t, wanted)].itemsize, t.name)) for shard in shards.values()]


def _cast(tensor: Stored, slab: Any, wanted: str) -> Any:
    if tensor.dtype not in INFINITY:
        return slab
    if not is_finite(slab, tensor.dtype):
        raise not_finite(tensor.name)
    cast = converted(slab, tensor.dtype, wanted)
    if not is_finite(cast, wanted):
        peak = float(np.abs(as_numbers(slab, tensor.dtype)).max())
        remedy = "Choose bf16 or fp32." if wanted == "F16" else "Check that checkpoint."
        raise StepError(f"{tensor.name} holds {peak:.3g}, beyond the largest {wanted} number.\n{remedy}")
    return cast


def _write_shard(path: Path, tensors: Sequence[Stored], wanted: str, advanced: Callable[[Stored], None]) -> str:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for tensor in tensors:
        offsets = [end, end := end + _size(tensor, wanted)]
        header[tensor.name] = {
            "dtype": _dtype_for(tensor, wanted),
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file = OutputFile(path)
    file.write(len(text).to_bytes(8, "little") + text)
    for tensor in tensors:
        for slab in tensor.slabs():
            if len(slab):
                file.write(_cast(tensor, slab, _dtype_for(tensor, wanted)).view(np.uint8).data)
        advanced(tensor)
    return file.finish()


def _with_dtype(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """Under the names of transformers 5 and 4, and in the configs of a model's parts."""
    parts = {
        key: _with_dtype(part, dtype)
        for key, part in config.items()
        if isinstance(part, dict) and {"dtype", "torch_dtype", "model_type"} & part.keys()
    }
    return {**config, **parts, "dtype": dtype, "torch_dtype": dtype}


def run(step: Step) -> None:
    record_packages(step, "numpy", "torch")
    source, job = step.inputs["source"], step.job
    (wanted, dtype), config = PRECISIONS[job.params["precision"]], json.loads((source / "config.json").read_bytes())
    tensors = stored_tensors(source, ties=config.get("tie_word_embeddings", True))
    shards, written = _shards(tensors, wanted, job.params["shard_size"]), []
    names = [f"model-{index + 1:05}-of-{len(shards):05}.safetensors" for index in range(len(shards))]
    files = dict(zip(names if len(shards) > 1 else ["model.safetensors"], shards, strict=True))

    def advanced(tensor: Stored) -> None:
        written.append(tensor)
        step.progress(len(written) / len(tensors), tensor.name)

    # Twice the cores, since a writer spends half its time waiting for the disk.
    with ThreadPoolExecutor(1 if any(source.glob("*.bin")) else 2 * step.threads) as pool:
        digests = pool.map(lambda name: _write_shard(job.out / name, files[name], wanted, advanced), files)
        job.digests = dict(zip(files, digests, strict=True))
    total = sum(_size(tensor, wanted) for tensor in tensors)
    if len(files) > 1:
        weight_map = {tensor.name: name for name, shard in files.items() for tensor in shard}
        index = {"metadata": {"total_size": total}, "weight_map": weight_map}
        (job.out / "model.safetensors.index.json").write_text(json.dumps(index, indent=2, sort_keys=True) + "\n")
    config = _with_dtype(config, dtype)
    (job.out / "config.json").write_text(json.dumps(config, indent=2, ensure_ascii=False) + "\n", "utf-8")
    job.result = {"bits_per_weight": round(8 * total / sum(tensor.count for tensor in tensors), 2)}
