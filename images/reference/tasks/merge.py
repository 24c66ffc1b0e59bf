"""Merge an adapter into its base, a layer at a time.

Changed weights are kept in float32: rounding them to bfloat16 would lose much of a small update.
"""

from __future__ import annotations

import json

from harness.imports import uncollected
from harness.step import Step

with uncollected():
    import torch
    from peft.tuners.tuners_utils import BaseTunerLayer

    from .adapter import load_adapted
    from .loading import in_scratch_file
    from .versions import record_versions

_SHARD = "200MB"  # saving holds one in memory


def run(step: Step) -> None:
    record_versions(step)
    torch.set_num_threads(step.threads)
    torch.set_grad_enabled(False)
    source, out, params = step.inputs["source"], step.job.out, step.job.params
    adapted = load_adapted(source, step.inputs["adapter"], params["task"], params["trust_remote_code"])
    layers = [module for module in adapted.modules() if isinstance(module, BaseTunerLayer)]
    for index, layer in enumerate(layers):
        step.progress(0.7 * index / len(layers), "merging")
        base = layer.get_base_layer()
        # New parameters, so that a head that shares the embedding's keeps its own values.
        for name, parameter in list(base.named_parameters(recurse=False)):
            setattr(base, name, torch.nn.Parameter(parameter.to(torch.float32, copy=True), requires_grad=False))
        layer.merge()
        for parameter in base.parameters(recurse=False):
            parameter.data = in_scratch_file(parameter).copy_(parameter)
    model = adapted.merge_and_unload()  # skips the merged layers; `unload` would drop modules that were saved whole

    config = json.loads((source / "config.json").read_bytes())
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    if head is not None and head.weight.data_ptr() != embedding.weight.data_ptr():
        model.config.tie_word_embeddings = config["tie_word_embeddings"] = False
    if "vocab_size" in config:
        config["vocab_size"] = model.config.vocab_size
    step.progress(0.7, "saving")
    model.generation_config = None  # one that does not validate would stop the saving, and it is not kept
    model.can_generate = lambda: False
    model.save_pretrained(out, max_shard_size=_SHARD)
    (out / "config.json").write_text(json.dumps(config, indent=2))
