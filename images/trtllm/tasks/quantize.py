"""Quantize a model with ModelOpt into a Hugging Face checkpoint, on a GPU if the step has one."""

from __future__ import annotations

import copy
import json
import shutil
from pathlib import Path
from typing import Any

from harness.imports import uncollected
from harness.step import Step, StepError
from harness.tokenizer import mend_auto_tokenizer

from .calibration import passages
from .versions import record_versions

with uncollected():
    import modelopt.torch.quantization as mtq
    import torch
    from modelopt.torch.export import export_hf_checkpoint
    from safetensors.torch import load_file, save_file
    from transformers import AutoModelForCausalLM, AutoTokenizer

_PASSAGE_TOKENS = 512
_IN_THE_MODELS_DTYPE = (".weight", ".bias", ".pre_quant_scale")
_WEIGHTS = ("*.safetensors", "*.bin", "*.index.json")


def _set_block(part: Any, block: int) -> None:
    """The layout of these recipes differs between versions of ModelOpt."""
    if isinstance(part, dict) and part.get("block_sizes"):
        part["block_sizes"][-1] = block
    for child in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        _set_block(child, block)


def _recipe(params: dict[str, Any]) -> Any:
    recipe = copy.deepcopy(mtq.INT4_AWQ_CFG if params["block"] else mtq.FP8_DEFAULT_CFG)
    if params["block"]:
        _set_block(recipe, params["block"])
    if params["kv_cache"]:
        recipe = mtq.utils.update_quant_cfg_with_kv_cache_quant(recipe, mtq.FP8_KV_CFG["quant_cfg"])
    return recipe


def _narrow(folder: Path, dtype: torch.dtype) -> None:
    """To what an export in 16 bits holds. The scales of weights, inputs and the KV cache stay in float32."""
    for path in folder.glob("*.safetensors"):
        tensors = load_file(path)
        wide = [name for name, tensor in tensors.items() if tensor.dtype == torch.float32]
        tensors |= {name: tensors[name].to(dtype) for name in wide if name.endswith(_IN_THE_MODELS_DTYPE)}
        save_file(tensors, folder / "narrowed", {"format": "pt"})
        (folder / "narrowed").replace(path)


def _keep_the_sources_files(source: Path, folder: Path, dtype: str) -> None:
    """transformers saves them in its own version's format, which the server's may misread."""
    quantization = json.loads((folder / "config.json").read_bytes())["quantization_config"]
    ignored = shutil.ignore_patterns(*_WEIGHTS)
    shutil.copytree(source, folder, ignore=ignored, copy_function=shutil.copyfile, dirs_exist_ok=True)
    config = json.loads((source / "config.json").read_bytes())
    config |= {"torch_dtype": dtype, "dtype": dtype, "quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def run(step: Step) -> None:
    record_versions(step)
    torch.set_num_threads(step.threads)
    source, params = step.inputs["source"], step.job.params
    texts, trust = (
        passages(step.inputs["texts"], params["passages"]),
        {"trust_remote_code": params["trust_remote_code"]},
    )
    dtype, on_gpu = getattr(torch, params["dtype"]), torch.cuda.is_available()
    mend_auto_tokenizer()
    tokenizer = AutoTokenizer.from_pretrained(source, **trust)
    # Most processors multiply 16-bit floats many times slower.
    place = {"dtype": dtype, "device_map": "auto"} if on_gpu else {"dtype": torch.float32}
    model, report = AutoModelForCausalLM.from_pretrained(source, output_loading_info=True, **place, **trust)
    if missing := sorted(report["missing_keys"]):
        raise StepError(f"the weights lack {missing[0]}, which config.json calls for.\nSave the model again whole.")

    def calibrate(model: Any) -> None:
        for index, text in enumerate(texts):
            step.progress(index / len(texts), "calibrating")
            ids = tokenizer(text, truncation=True, max_length=_PASSAGE_TOKENS, return_tensors="pt").input_ids
            model(ids.to(model.device), use_cache=False)

    folder = step.job.out / params["folder"]
    with torch.no_grad():
        mtq.quantize(model, _recipe(params), calibrate)
        export_hf_checkpoint(model, dtype=model.dtype, export_dir=folder)
    if not on_gpu:
        del model
        _narrow(folder, dtype)
    _keep_the_sources_files(source, folder, params["dtype"])
