"""Load an exported folder as users do, and compare it with the original model."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any

from harness.closeness import Comparison, load_cases
from harness.imports import uncollected
from harness.step import Step
from harness.verdict import Verdict

with uncollected():
    import numpy as np
    import torch
    import transformers

    from reference.tasks.cases import outputs_of
    from reference.tasks.float32 import InFloat32
    from reference.tasks.loading import load_model
    from reference.tasks.same_text import check_text
    from reference.tasks.versions import record_versions

    from .cast import PRECISIONS

_TIMED_TOKENS = 8


def _check_dtype(verdict: Verdict, model: Any, wanted: torch.dtype) -> None:
    """transformers widens a few modules of some models, such as T5's `wo`."""
    widened = (*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ()))
    other = [
        f"{name} as {weight.dtype}"
        for name, weight in model.named_parameters()
        if weight.is_floating_point() and weight.dtype != wanted and not any(part in name for part in widened)
    ]
    verdict.check("dtype", not other, f'dtype="auto" loads {other[0] if other else wanted}')


def _check_predictions(comparison: Comparison, model: Any, chunks: list[list[int]], reference: Path) -> None:
    for chunk, expected in zip(chunks, np.load(reference / "logprobs.npy", mmap_mode="r"), strict=True):
        with InFloat32():
            logits = model(torch.tensor([chunk]), use_cache=False).logits[0, len(chunk) // 2 : -1]
        comparison.predictions("predictions", expected, logits.numpy())
        del logits


def _check_generation(verdict: Verdict, model: Any, tokenizer: Any, reference: dict[str, Any]) -> None:
    """Through `pipeline` and in the folder's own precision, where activations can overflow though weights do not."""
    original, chat, finite = reference["generation"], reference["chat"], []
    model.register_forward_hook(lambda _model, _inputs, output: finite.append(bool(output.logits.isfinite().all())))
    moments: list[float] = []
    model.register_forward_hook(lambda *_: moments.append(time.perf_counter()))
    prompt = chat["prompt"] if chat else tokenizer.decode(original["prompt"])
    greedy = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "max_new_tokens": original["limit"]}
    generator = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu")
    (answer,) = generator(prompt, add_special_tokens=False, return_tensors=True, **greedy)
    reply = answer["generated_token_ids"][-len(finite) :]
    verdict.sample = tokenizer.decode(reply, skip_special_tokens=True)
    detail = f"{len(reply)} tokens: {verdict.sample!r}" if all(finite) else f"its activations overflow {model.dtype}"
    verdict.check("generation", all(finite), detail)
    if all(finite) and len(moments) < _TIMED_TOKENS:
        moments.clear()
        lengths = {"min_new_tokens": _TIMED_TOKENS, "max_new_tokens": _TIMED_TOKENS}
        generator(prompt, add_special_tokens=False, **greedy | lengths)
    if len(moments) > 1:  # from the first token on, which leaves out the prompt
        verdict.metrics["tokens_per_second"] = round((len(moments) - 1) / (moments[-1] - moments[0]), 1)
    if chat and chat["end_of_turn"] is not None:
        stops = generator.generation_config.eos_token_id
        stops_there = chat["end_of_turn"] in (stops if isinstance(stops, list) else [stops])
        token = tokenizer.convert_ids_to_tokens(chat["end_of_turn"])
        verdict.check(
            "end of reply", stops_there, f"{token} ends a turn, {'and is a' if stops_there else 'but is no'} stop token"
        )


def run(step: Step) -> None:
    record_versions(step)
    torch.set_num_threads(step.threads)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    folder, params, verdict = step.inputs["folder"], step.job.params, Verdict()
    reference = json.loads((step.inputs["reference"] / "reference.json").read_bytes())
    model = load_model(folder, params["task"], params["trust_remote_code"], dtype="auto")
    _check_dtype(verdict, model, getattr(torch, PRECISIONS[params["precision"]][1]))
    tokenizer = check_text(verdict, folder, reference, params["trust_remote_code"])
    comparison = Comparison(verdict, params["precision"])
    step.progress(0.4, "comparing outputs")
    if reference["kind"] == "causal":
        _check_predictions(comparison, model, reference["chunks"], step.inputs["reference"])
        if model._supports_sdpa:  # as users get it: eager attention's scores can overflow float16 where it does not
            model.set_attn_implementation("sdpa")
        _check_generation(verdict, model, tokenizer, reference)
    else:
        cases = load_cases(step.inputs["reference"])
        for inputs, expected in cases:
            comparison.outputs(inputs, expected, outputs_of(model, inputs))
        tensors = {name: torch.from_numpy(array) for name, array in cases[0][0].items()}
        found = model(**{name: t.to(model.dtype) if t.is_floating_point() else t for name, t in tensors.items()})
        finite = bool(found[0].isfinite().all())
        verdict.check("activations", finite, f"they {'fit' if finite else 'overflow'} {model.dtype}")
    verdict.deliver(step.job, "Choose bf16 or fp32." if params["precision"] == "fp16" else "Check the model's config.")
