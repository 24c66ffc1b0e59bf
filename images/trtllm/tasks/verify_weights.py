"""Decode a quantized Hugging Face checkpoint as TensorRT-LLM does, and measure it against the original on the CPU."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from harness.imports import uncollected
from harness.step import Step
from harness.verdict import Verdict

from .verify_answers import COLLAPSE_TOP1

with uncollected():
    import numpy as np
    import torch
    from safetensors.torch import load_file
    from transformers import AutoConfig, AutoModelForCausalLM
    from transformers.initialization import no_init_weights

COLLAPSE_KL = 4.0
_LARGEST_FP8 = 448


class Decoding(torch.nn.Module):
    """A quantized linear layer. It decodes for each call, so the weights stay in their mapped files."""

    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.tensors = tensors

    def forward(self, activations: torch.Tensor) -> torch.Tensor:
        weight, scale = self.tensors["weight"], self.tensors["weight_scale"].float()
        if weight.dtype == torch.uint8:  # two outputs in a byte, the first in the low half, and a scale for each block
            halves = torch.stack([(weight << 4).view(torch.int8), weight.view(torch.int8)], 1) >> 4
            weight, scale = halves.flatten(0, 1), scale.repeat_interleave(weight.shape[1] // scale.shape[1], 1)
        if "pre_quant_scale" in self.tensors:
            activations = activations * self.tensors["pre_quant_scale"].float()
        if "input_scale" in self.tensors:
            step = self.tensors["input_scale"].float()
            activations = (activations / step).clamp(-_LARGEST_FP8, _LARGEST_FP8).to(torch.float8_e4m3fn).float() * step
        bias = self.tensors["bias"].float() if "bias" in self.tensors else None
        return torch.nn.functional.linear(activations, weight.float() * scale, bias)


def _load(folder: Path, verdict: Verdict) -> Any:
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    del config.quantization_config
    with no_init_weights():
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="eager")
    tensors = {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}
    for layer in [name.removesuffix(".weight_scale") for name in tensors if name.endswith(".weight_scale")]:
        own = [name for name in tensors if name.startswith(f"{layer}.")]
        model.set_submodule(layer, Decoding({name.rpartition(".")[2]: tensors.pop(name) for name in own}))
    floats = {name: tensor.float() for name, tensor in tensors.items()}
    if config.tie_word_embeddings:
        floats.setdefault("lm_head.weight", floats["model.embed_tokens.weight"])
    missing, unexpected = model.load_state_dict(floats, strict=False, assign=True)
    strays = [*missing, *unexpected]
    verdict.check("tensors", not strays, f"missing or unknown: {', '.join(strays[:3])}" if strays else "all are there")
    return model.eval()


def run(step: Step) -> None:
    torch.set_num_threads(step.threads)
    torch.set_grad_enabled(False)
    verdict, folder = Verdict(), step.inputs["artifact"] / step.job.params["folder"]
    chunks = json.loads((step.inputs["reference"] / "reference.json").read_bytes())["chunks"]
    model, divergences, agreements = _load(folder, verdict), [], []
    originals = np.load(step.inputs["reference"] / "logprobs.npy", mmap_mode="r")
    for chunk, rows in zip(chunks, originals, strict=True):
        logits = model(torch.tensor([chunk]), use_cache=False).logits[0, len(chunk) // 2 : -1]
        for found, original in zip(logits, map(torch.tensor, rows), strict=True):
            divergences.append(float(original.exp() @ (original - found.log_softmax(-1))))
            agreements.append(bool(original.argmax() == found.argmax()))
    kl, top1 = float(np.mean(divergences)), float(np.mean(agreements))
    passed = kl <= COLLAPSE_KL and top1 >= COLLAPSE_TOP1
    verdict.check("predictions", passed, f"KL {kl:.5f}, top-1 agreement {top1:.1%}")
    verdict.metrics.update(kl=round(max(kl, 0), 6), top1=round(top1, 4))
    verdict.notes.append("Its weights were decoded and run on the CPU, with no KV cache. TensorRT-LLM did not load it.")
    verdict.deliver(step.job, "Use more bits.")
