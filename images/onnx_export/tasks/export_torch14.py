"""Export an encoder through torch 1.4 and transformers 3.0.2, from float32 safetensors. Python 3.7."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from harness.step import Step
from harness.weights import safetensors_header
from reference.tasks.classes import model_class, require_all_weights

from .versions import record_versions

_TOKENS = {0: "batch_size", 1: "sequence_length"}
_OUTPUTS = {
    "feature-extraction": {"last_hidden_state": _TOKENS},
    "fill-mask": {"logits": _TOKENS},
    "token-classification": {"logits": _TOKENS},
    "text-classification": {"logits": {0: "batch_size"}},
    "question-answering": {"start_logits": _TOKENS, "end_logits": _TOKENS},
}
# Later versions tie these, or leave out the pooler where no output reads it.
_TIED = ("decoder.weight", "decoder.bias", "vocab_projector.weight", "generator_lm_head.weight")


def _weights(source: Path) -> dict[str, Any]:
    """safetensors has no build for this Python that works with this torch."""
    weights = {}
    for path in source.glob("*.safetensors"):
        data = np.memmap(path, np.uint8, "c")
        entries, start = safetensors_header(path)
        for name, entry in entries.items():
            if entry.get("dtype") == "F32":
                begin, end = entry["data_offsets"]
                weights[name] = torch.from_numpy(
                    data[start + begin : start + end].view(np.float32).reshape(entry["shape"])
                )
    return weights


class _Traced(torch.nn.Module):
    def __init__(self, model: Any, inputs: list[str], outputs: int) -> None:
        super().__init__()
        self.model, self._inputs, self._outputs = model, inputs, outputs

    def forward(self, *tensors: Any) -> Any:
        return self.model(**dict(zip(self._inputs, tensors)))[: self._outputs]


def run(step: Step) -> None:
    record_versions(step)
    torch.set_num_threads(step.threads)
    source, task, opset = step.inputs["source"], step.job.params["task"], step.job.params["opset"]
    config = transformers.AutoConfig.from_pretrained(str(source))
    model, report = model_class(source, task).from_pretrained(
        None, config=config, state_dict=_weights(source), output_loading_info=True
    )
    reads_pooler = task == "text-classification" and config.model_type in ("bert", "albert")
    require_all_weights(
        name for name in report["missing_keys"] if not name.endswith(_TIED) and (reads_pooler or "pooler." not in name)
    )
    inputs, outputs = ["input_ids", "attention_mask"], _OUTPUTS[task]
    if "token_type_ids" in inspect.signature(model.forward).parameters and "roberta" not in str(type(model)).lower():
        inputs.append("token_type_ids")
    example = torch.ones(2, 16, dtype=torch.int64)
    with torch.no_grad():
        torch.onnx.export(
            _Traced(model, inputs, len(outputs)).eval(),
            (example * 5, example, example * 0)[: len(inputs)],
            str(step.job.out / "model.onnx"),
            input_names=inputs,
            output_names=list(outputs),
            dynamic_axes={**dict.fromkeys(inputs, _TOKENS), **outputs},
            opset_version=opset,
            do_constant_folding=True,
        )
    step.job.result = {"task": task, "opset": opset}
