"""A task that reports the rotary frequencies that this transformers takes from each of some configs."""

import json
import shutil
from pathlib import Path

import transformers


def frequencies(file):
    Path(file.stem).mkdir()
    shutil.copyfile(file, Path(file.stem, "config.json"))
    config = transformers.AutoConfig.from_pretrained(file.stem).get_text_config()
    model = transformers.AutoModel.from_config(config)
    buffers = {tuple(b.tolist()) for name, b in model.named_buffers() if name.endswith("inv_freq")}
    scalings = {value for part in model.modules() for name, value in vars(part).items() if "attention_scaling" in name}
    return [sorted(buffers), sorted(scalings)]


def run(step):
    read = {file.stem: frequencies(file) for file in step.inputs["configs"].iterdir()}
    step.job.result = {"version": transformers.__version__, "read": json.loads(json.dumps(read))}
