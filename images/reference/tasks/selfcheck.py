"""Accept a reference toolchain only if it can run a model."""

from __future__ import annotations

import torch
import transformers

from harness.step import Step, StepError

from .versions import record_versions


def run(step: Step) -> None:
    record_versions(step)
    config = transformers.LlamaConfig(
        vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
    )
    if not transformers.LlamaForCausalLM(config)(torch.tensor([[1, 2, 3]])).logits.isfinite().all():
        raise StepError("torch gives non-finite results for a tiny random model.")
