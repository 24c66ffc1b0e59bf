"""The original's outputs at an engine's smallest, usual and largest shapes.

A decoder's case has `past_ids`, the tokens that are already in its cache. An encoder-decoder's has one decoder token
more than its size, for the graph that continues from a cache.
"""

from __future__ import annotations

import json
from typing import Any

from harness.closeness import Arrays, save_cases
from harness.imports import uncollected
from harness.sampling import SHAPE_NAMES, sampled
from harness.step import Step
from harness.tokenizer import mend_auto_tokenizer

with uncollected():
    import numpy as np
    import torch
    from transformers import AutoTokenizer

    from .adapter import load_original
    from .cases import image_inputs, outputs_of, text_inputs
    from .float32 import InFloat32
    from .loading import require_finite
    from .versions import record_versions


def _inputs(task: str, config: Any, tokenizer: Any, prose: str, size: dict[str, int]) -> Arrays:
    rows = size["batch_size"]
    if not tokenizer:
        return image_inputs(config, rows, size["height"], size["width"])
    length = size["sequence_length"]
    if task == "text-generation":
        past = size["past_sequence_length"]
        ids = np.resize(np.array(tokenizer(prose).input_ids, np.int64), (rows, past + length))
        return {"input_ids": ids[:, past:], "past_ids": ids[:, :past]}
    inputs = text_inputs(task, config, tokenizer, prose, rows, length)
    if "decoder_input_ids" in inputs:
        said = np.resize(tokenizer(prose, add_special_tokens=False).input_ids, (rows, size["decoder_sequence_length"]))
        inputs["decoder_input_ids"] = np.concatenate([inputs["decoder_input_ids"][:, :1], said], axis=1)
    return inputs


def _row_outputs(model: Any, row: Arrays) -> Arrays:
    if "past_ids" not in row:
        return outputs_of(model, row)
    with InFloat32():
        logits = model(torch.from_numpy(np.concatenate([row["past_ids"], row["input_ids"]], axis=1))).logits
    require_finite(logits, model)
    return {"logits": logits[:, row["past_ids"].shape[1] :].float().numpy()}


def _outputs(model: Any, inputs: Arrays) -> Arrays:
    """Row by row, so that memory does not grow with the batch."""
    rows = []
    for index in range(len(next(iter(inputs.values())))):
        found = _row_outputs(model, {name: array[index : index + 1] for name, array in inputs.items()})
        rows.append({name: sampled(name, array) for name, array in found.items()})
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def run(step: Step) -> None:
    record_versions(step)
    torch.set_num_threads(step.threads)
    torch.set_grad_enabled(False)
    source, task, trusted = step.inputs["source"], step.job.params["task"], step.job.params["trust_remote_code"]
    model = load_original(step.inputs, task, trusted)
    mend_auto_tokenizer()
    tokenizer = None if task.startswith("image") else AutoTokenizer.from_pretrained(source, trust_remote_code=trusted)
    prose = (step.inputs["texts"] / "verification.txt").read_text("utf-8")
    sizes, cases = json.loads((step.inputs["shapes"] / "sizes.json").read_bytes()), []
    for index, name in enumerate(SHAPE_NAMES):
        step.progress(index / len(SHAPE_NAMES), f"running the original at the {name} shape")
        inputs = _inputs(task, model.config, tokenizer, prose, {axis: three[index] for axis, three in sizes.items()})
        cases.append((inputs, _outputs(model, inputs)))
    save_cases(step.job.out, cases)
