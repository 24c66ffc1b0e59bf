"""A LoRA adapter on its base, through peft."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

from harness.step import StepError

from .loading import load_model

_TOKEN_MATRICES = ("embed_tokens", "wte", "word_embeddings", "lm_head")


def _widen(module: Any, dtype: Any) -> None:
    """A module that the adapter saved whole starts as a copy of the base's, and would round what is loaded into it."""
    module.float()
    module.register_forward_pre_hook(lambda _, inputs: tuple(x.float() if x.is_floating_point() else x for x in inputs))
    module.register_forward_hook(lambda _module, _inputs, output: output.to(dtype))


def load_adapted(source: Path, adapter: Path, task: str, trusted: bool) -> Any:
    """peft only warns of weights that it found no place for, and of places that it found no weights for."""
    import peft

    weights = peft.load_peft_weights(str(adapter), device="cpu")
    model = load_model(source, task, trusted, supplied={name.removeprefix("base_model.model.") for name in weights})
    for name, weight in weights.items():
        holds_tokens = any(f".{part}." in name for part in _TOKEN_MATRICES) and "lora_" not in name
        if holds_tokens and weight.ndim == 2 and len(weight) != model.get_input_embeddings().num_embeddings:
            model.resize_token_embeddings(len(weight), mean_resizing=False)  # it was trained with added tokens
    dtype = model.dtype
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            config = peft.PeftConfig.from_pretrained(str(adapter))
            config.inference_mode = True
            adapted = peft.PeftModel(model, config)
            for name, module in adapted.named_modules():
                if name.endswith(".modules_to_save.default"):
                    _widen(module, dtype)
            report = adapted.load_adapter(str(adapter), "default")
    except (ValueError, RuntimeError) as error:
        raise _misfit(" ".join(str(error).split())[:300]) from error
    if report.missing_keys or report.unexpected_keys:
        raise _misfit(
            f"it lacks {report.missing_keys[0]}" if report.missing_keys else f"{report.unexpected_keys[0]} has no place"
        )
    return adapted.eval()


def load_original(inputs: dict[str, Path], task: str, trusted: bool) -> Any:
    """A step's `source`, with its `adapter` unmerged if it has one."""
    if "adapter" in inputs:
        return load_adapted(inputs["source"], inputs["adapter"], task, trusted).get_base_model()
    return load_model(inputs["source"], task, trusted)


def _misfit(reason: str) -> StepError:
    return StepError(
        f"the adapter does not fit its base: {reason}.\n"
        "Set `base_model_name_or_path` in adapter_config.json to the model that it was trained on."
    )
