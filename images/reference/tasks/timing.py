"""How long PyTorch takes over the cases of `at_shapes`, with inputs and outputs left on the device."""

from __future__ import annotations

import copy
import json
import statistics
import time
from typing import Any

from harness.closeness import Arrays, load_cases
from harness.imports import uncollected
from harness.step import Step

with uncollected():
    import torch

    from .loading import load_model
    from .versions import record_versions

_MOST_RUNS, _ENOUGH_SECONDS = 15, 0.3


def _milliseconds(model: Any, inputs: Arrays) -> float:
    tensors = {name: torch.from_numpy(array).to(model.device) for name, array in inputs.items()}
    tensors = {
        name: tensor.to(model.dtype) if tensor.is_floating_point() else tensor for name, tensor in tensors.items()
    }
    if "decoder_input_ids" in tensors:
        tensors["decoder_input_ids"] = tensors["decoder_input_ids"][:, :-1].contiguous()
    past = tensors.pop("past_ids", torch.empty(0))
    cache = {"past_key_values": model(past, use_cache=True).past_key_values} if past.numel() else {}
    wait = torch.get_device_module(model.device).synchronize
    times: list[float] = []  # the first run warms up
    while len(times) < 2 or (sum(times[1:]) < _ENOUGH_SECONDS and len(times) <= _MOST_RUNS):
        unspent = copy.deepcopy(cache)
        wait()
        started = time.perf_counter()
        model(**tensors, **unspent)
        wait()
        times.append(time.perf_counter() - started)
    return round(1000 * statistics.median(times[1:]), 2)


def run(step: Step) -> None:
    record_versions(step)
    torch.set_num_threads(step.threads)
    torch.set_grad_enabled(False)
    params, times = step.job.params, []
    dtype = {"fp32": "float32", "fp16": "float16"}[params["precision"]]
    model = load_model(step.inputs["source"], params["task"], params["trust_remote_code"], dtype, attention=None)
    device = params["gpu"] or f"{step.threads} of the processor's threads"
    try:
        model.to("cuda" if params["gpu"] else "cpu")
        for inputs, _ in load_cases(step.inputs["cases"]):
            times.append(_milliseconds(model, inputs))
    except torch.OutOfMemoryError:  # an engine may fit where PyTorch does not
        device += ", until it ran out of memory"
    (step.job.out / "times.json").write_text(json.dumps({"device": device, "dtype": dtype, "milliseconds": times}))
