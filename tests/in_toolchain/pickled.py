"""A task that saves a model as sharded pytorch_model*.bin files."""

import json

import torch
from safetensors.torch import load_file


def run(step):
    tensors = list(load_file(step.inputs["source"] / "model.safetensors").items())
    weight_map = {}
    for number, part in enumerate((tensors[::2], tensors[1::2]), 1):
        shard = f"pytorch_model-{number:05}-of-00002.bin"
        # The second is in the format from before torch 1.6, which cannot be mapped.
        torch.save(
            {name: t.clone() for name, t in part}, step.job.out / shard, _use_new_zipfile_serialization=number == 1
        )
        weight_map |= {name: shard for name, _ in part}
    (step.job.out / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
