"""Run an exported folder in onnxruntime, compare it with the original model, and time it beside PyTorch."""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.closeness import Arrays, Comparison, load_cases, shape_of
from harness.imports import uncollected
from harness.step import Step
from harness.verdict import Verdict

with uncollected():
    import numpy as np
    import torch

    from reference.tasks.loading import load_model
    from reference.tasks.same_text import check_text

    from .half_range import check_half_range
    from .running import Decoder, EncoderDecoder, Session
    from .versions import record_versions

_STEPS_THROUGH_CACHE = 4
_TIMED_TOKENS = 32
_TIMED_SECONDS = 0.4
_REMEDIES = {"fp32": "Choose another format or toolchain.", "fp16": "Choose fp32 or int8.", "int8": "Choose fp16."}
Timed = tuple[Arrays, float]  # the inputs that were timed, and milliseconds


def _milliseconds(call: Callable[[], object]) -> float:
    call()
    times: list[float] = []
    while len(times) < 2 or (sum(times) < _TIMED_SECONDS and len(times) < 20):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return round(1000 * statistics.median(times), 2)


def _check_with_cache(comparison: Comparison, decoder: Decoder, chunks: Any, expected: Any) -> None:
    """Two prompts of unequal length, padded on the left, then continued by several tokens and one token at a time."""
    half = chunks.shape[1] // 2
    lengths = (half + half // 4, half + 1)
    ids, mask = np.zeros((2, 2, lengths[0]), np.int64)
    for row, length in enumerate(lengths):
        ids[row, -length:], mask[row, -length:] = chunks[row, :length], 1
    decoder.restart()
    found, done = [decoder.logits(ids, mask)[:, -1:].copy()], 0
    for count in (3, *[1] * _STEPS_THROUGH_CACHE):
        found.append(decoder.logits([chunks[row, start + done :][:count] for row, start in enumerate(lengths)]))
        done += count
    wanted = [expected[row, start - half - 1 :][: done + 1] for row, start in enumerate(lengths)]
    check = f"KV cache at {shape_of({'input_ids': ids, 'attention_mask': mask})}"
    comparison.predictions(check, np.concatenate(wanted), np.concatenate(np.concatenate(found, axis=1)))


def _generate(decoder: Decoder, original: dict[str, Any]) -> list[int]:
    decoder.restart()
    reply = [int(decoder.logits([original["prompt"]])[0, -1].argmax())]
    while len(reply) < len(original["reply"]):
        reply.append(int(decoder.logits([reply[-1:]])[0, -1].argmax()))
    return reply


def _check_decoder(step: Step, verdict: Verdict, comparison: Comparison, reference: Any, tokenizer: Any) -> Timed:
    decoder, chunks = Decoder(step.inputs["folder"], step.threads), np.array(reference["chunks"])
    expected = np.load(step.inputs["reference"] / "logprobs.npy", mmap_mode="r")
    for chunk, wanted in zip(chunks, expected, strict=True):
        decoder.restart()
        comparison.predictions(
            f"predictions at 1x{len(chunk)}", wanted, decoder.logits([chunk])[0, len(chunk) // 2 : -1]
        )
    _check_with_cache(comparison, decoder, chunks, expected)
    verdict.sample = tokenizer.decode(_generate(decoder, reference["generation"]), skip_special_tokens=True)
    ids = chunks[:1, :_TIMED_TOKENS]
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return inputs, _milliseconds(lambda: decoder.session(inputs))


def _encoder_decoder(folder: Path, threads: int) -> Callable[[Arrays], Arrays]:
    model = EncoderDecoder(folder, threads)

    def logits(inputs: Arrays, cached: int = _STEPS_THROUGH_CACHE) -> Arrays:
        ids = inputs["decoder_input_ids"]
        first = max(1, ids.shape[1] - cached)
        model.restart(inputs)
        pieces = np.split(ids, range(first, ids.shape[1]), axis=1)
        return {"logits": np.concatenate([model.logits(piece) for piece in pieces], axis=1)}

    return logits


def _check_cases(step: Step, comparison: Comparison) -> Timed:
    folder, cases = step.inputs["folder"], load_cases(step.inputs["reference"])
    in_parts = step.job.params["task"] == "text2text-generation"
    run: Any = _encoder_decoder(folder, step.threads) if in_parts else Session(folder / "model.onnx", step.threads)
    for inputs, expected in cases:
        comparison.outputs(inputs, expected, run(inputs))
    usual = cases[1][0]
    return usual, _milliseconds(lambda: run(usual, cached=0) if in_parts else run(usual))


def run(step: Step) -> None:
    record_versions(step)
    verdict, params = Verdict(), step.job.params
    reference = json.loads((step.inputs["reference"] / "reference.json").read_bytes())
    tokenizer, comparison = (
        check_text(verdict, step.inputs["folder"], reference, False),
        Comparison(verdict, params["precision"]),
    )
    step.progress(0.2, "running in onnxruntime")
    if reference["kind"] == "causal":
        inputs, latency = _check_decoder(step, verdict, comparison, reference, tokenizer)
    else:
        inputs, latency = _check_cases(step, comparison)
    if not verdict.faults:
        step.progress(0.8, "timing PyTorch")
        torch.set_num_threads(step.threads)
        model = load_model(step.inputs["source"], params["task"], trusted=False, dtype="float32", attention=None)
        tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        with torch.inference_mode():
            if params["precision"] == "fp16":
                check_half_range(verdict, model, tensors)
            verdict.metrics.update(latency_ms=latency, pytorch_latency_ms=_milliseconds(lambda: model(**tensors)))
    verdict.deliver(step.job, _REMEDIES[params["precision"]])
