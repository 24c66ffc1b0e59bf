"""How far the file's predictions or embeddings are from the original's."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from harness.step import Step, StepError
from harness.verdict import Verdict

from .. import tools
from ..gguf_header import read_header
from ..server import ask

# Rounding activations to 16 bits gives about 0.0001. A wrong rotary base or tensor gives 0.1 and more.
FAULT_KL = 0.01
_ROUNDING_KL = 0.5  # past this, a file is of no use even if rounding is the cause
FAULT_COSINE = 0.999
COLLAPSE_KL = 4.0
COLLAPSE_TOP1 = 0.2
COLLAPSE_COSINE = 0.5
# llama-perplexity keeps log-probabilities down to this far below the largest.
_LOG_RANGE = 16
# What inference takes besides the weights.
_WORKING_MEMORY = 1 << 29


def _write_base(path: Path, chunks: list[list[int]], reference: Path, vocabulary: int) -> None:
    """The original's predictions in the format of `llama-perplexity --kl-divergence-base`."""
    with path.open("wb") as file:
        file.write(
            b"_logits_" + np.array([len(chunks[0]), vocabulary, len(chunks), *np.ravel(chunks)], "<i4").tobytes()
        )
        predictions = np.load(reference / "logprobs.npy", mmap_mode="r")
        for row in predictions.reshape(-1, predictions.shape[-1])[:, :vocabulary]:
            floor, scale = row.max() - _LOG_RANGE, _LOG_RANGE / 65535
            steps = np.zeros(vocabulary + vocabulary % 2, "<u2")
            steps[: len(row)] = np.rint((row - floor) / scale).clip(0, 65535)
            file.write(np.array([scale, floor], "<f4").tobytes() + steps.tobytes())


def _divergence(step: Step, model: Path, base: Path, context: int, *more: str) -> tuple[float, float, float]:
    """The mean KL, its error, and the top-1 agreement."""
    options = [*tools.inference_options(step, model, context), *tools.NO_APPENDED_TOKEN, *more]
    options += ["--override-kv", "tokenizer.ggml.add_bos_token=bool:false"]
    if model.stat().st_size + _WORKING_MEMORY > step.memory:
        options.append("--no-repack")
    output = step.run("llama-perplexity", *options, "--kl-divergence", "--kl-divergence-base", base)
    kl, top1 = re.search(r"Mean +KLD: +(\S+) ± +(\S+)", output), re.search(r"Same top p: +(\S+)", output)
    if not (kl and top1):
        raise StepError("llama-perplexity printed no KL divergence.\nThe step's log has its output.")
    return float(kl.group(1)), float(kl.group(2)), float(top1.group(1)) / 100


def _divergence_in_float32(step: Step, model: Path, base: Path, context: int) -> float:
    """llama.cpp rounds activations to the weights' type, which a model with huge weights feels. A fault stays."""
    step.run("llama-quantize", model, widened := Path("widened.gguf"), "F32", step.threads, quiet=True)
    return _divergence(step, widened, base, context, "-ctk", "f32", "-ctv", "f32", "-fa", "off")[0]


def check_predictions(step: Step, verdict: Verdict, model: Path, chunks: list[list[int]], lossless: bool) -> None:
    base, context = Path("original.logits"), len(chunks[0])
    _write_base(base, chunks, step.inputs["reference"], read_header(model).count("tokenizer.ggml.tokens"))
    mean, error, agreement = _divergence(step, model, base, context)
    passed = mean <= FAULT_KL if lossless else mean <= COLLAPSE_KL and agreement >= COLLAPSE_TOP1
    detail = f"KL {mean:.5f} ± {error:.5f}, top-1 agreement {agreement:.1%}"
    if lossless and not passed and mean <= _ROUNDING_KL:
        exact = _divergence_in_float32(step, model, base, context)
        passed, detail = exact <= FAULT_KL, f"{detail}, and KL {exact:.5f} in float32"
        if passed:
            verdict.notes.append("its weights are right, but it is very sensitive to llama.cpp's 16-bit arithmetic")
    if not passed:
        detail += f"; unquantized, it should be under {FAULT_KL}" if lossless else "; the model has collapsed"
    verdict.check("predictions", passed, detail)
    if passed:
        verdict.metrics.update(kl=max(mean, 0), kl_error=error, top1=round(agreement, 4))


def check_embeddings(verdict: Verdict, samples: list[dict[str, Any]], lossless: bool) -> None:
    cosines = []
    for sample in samples:
        found = np.array(ask("/embedding", {"content": sample["ids"]})[0]["embedding"], float)
        expected = np.array(sample["vectors"])
        if found.shape != expected.shape:
            verdict.check("embeddings", False, f"of shape {found.shape}, not {expected.shape}")
            return
        cosines.append(
            np.mean((found * expected).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(expected, axis=1))
        )
    lowest, least = float(np.min(cosines)), FAULT_COSINE if lossless else COLLAPSE_COSINE
    verdict.check(
        "embeddings",
        lowest >= least,
        f"the lowest cosine of {len(samples)} is {lowest:.5f}; the least allowed is {least}",
    )
    if lowest >= least:
        verdict.metrics["cosine"] = round(lowest, 6)
