"""The files of a stand-in Triton image, and of the source archives that older images need besides."""

from pathlib import Path

from stand_in_options import numbers, scripts, words_at

MODELS = ("preprocessing", "tensorrt_llm", "postprocessing", "ensemble", "tensorrt_llm_bls")
_PACKAGES = "usr/lib/python3/dist-packages"
# Where each placeholder that is no parameter stands in a model's configuration.
_FIELDS = {
    "triton_max_batch_size": "max_batch_size: $",
    "triton_backend": 'backend: "$"',
    "decoupled_mode": "model_transaction_policy { decoupled: $ }",
    "instance_count": "instance_group [ { count: $ kind: KIND_CPU } ]",
    "data_type": 'input [ { name: "features" data_type: $ dims: [ -1 ] } ]',
    "datatype": 'output [ { name: "logits" data_type: $ dims: [ -1 ] } ]',
}
_RUNTIME = "import torch\nfrom stand_in_programs import ModelRunnerCpp\ntorch.cuda.synchronize = lambda: None\n"
_QUEUE = {"max_queue_delay_microseconds": "max_queue_delay_microseconds: $"}
_QUEUE["max_queue_size"] = "default_queue_policy: { max_queue_size: $ }"


def placeholders(model, version):
    return words_at("template_keys.yaml", model, version)


def template(model, version):
    lines, queue = [f'name: "{model}"', '# string_value: "${retired}"'], []
    for name, word in placeholders(model, version).items():
        if name in _QUEUE:
            queue.append(_QUEUE[name].replace("$", f"${{{name}}}"))
        elif word.endswith("!"):
            lines += [field.replace("$", f"${{{name}}}") for end, field in _FIELDS.items() if name.endswith(end)]
        else:
            key = word.rstrip("+").partition(":")[0]
            lines.append(f'parameters: {{\n  key: "{key}"\n  value: {{\n    string_value: "${{{name}}}"\n  }}\n}}')
    return "\n".join([*lines, f"dynamic_batching {{ {' '.join(queue)} }}" if queue else "", ""])


def _calling(function, *arguments):
    return f"#!/usr/bin/env python3\nimport stand_in_programs\nstand_in_programs.{function}(*{arguments})\n"


def backend_files(version):
    folder = "all_models/inflight_batcher_llm"
    files = {f"{folder}/{model}/config.pbtxt": template(model, version) for model in MODELS}
    code = {f"{folder}/{model}/1/model.py": "" for model in MODELS if "processing" in model or "bls" in model}
    return files | code | {f"{folder}/ensemble/1/.tmp": "", f"{folder}/tensorrt_llm/1/.gitkeep": ""}


def library_files(version):
    files = {path: _calling("script", program) for path, program in scripts(version).items()}
    return files | {"tensorrt_llm/version.py": f'__version__ = "{version}"\n', "requirements.txt": ""}


def image_files(version):
    here = Path(__file__).parent
    files = {f"{_PACKAGES}/{path.name}": path.read_text() for path in sorted(here.iterdir()) if path.is_file()}
    files |= {
        f"{_PACKAGES}/tensorrt_llm/__init__.py": "from stand_in_programs import mpi_rank\n",
        f"{_PACKAGES}/tensorrt_llm/runtime.py": _RUNTIME,
        f"{_PACKAGES}/tensorrt_llm-{version}.dist-info/METADATA": f"Name: tensorrt_llm\nVersion: {version}\n",
        "usr/local/bin/trtllm-build": _calling("build"),
        "usr/local/bin/mpirun": _calling("mpirun"),
        "usr/local/bin/tritonserver": "#!/bin/sh\nexit 1\n",
    }
    if numbers(version) >= [0, 17]:
        held = backend_files(version) | library_files(version)
        files |= {f"app/{name}": text for name, text in held.items() if name.startswith(("all_models", "examples"))}
    return files
