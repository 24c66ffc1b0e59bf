"""Triton tokenizes with the image's transformers, which may be years older than the model."""

from __future__ import annotations

import json

from harness.step import Step
from harness.verdict import Verdict

from .tokenizer import load_tokenizer
from .versions import record_versions


def run(step: Step) -> None:
    record_versions(step)
    verdict, tokenizer = Verdict(), load_tokenizer(step.inputs["repository"] / step.job.params["tokenizer"])
    samples = json.loads((step.inputs["reference"] / "reference.json").read_bytes())["tokenizations"]
    differing = [sample["name"] for sample in samples if tokenizer(sample["text"]).input_ids != sample["ids"]]
    if "special tokens" in differing:  # Triton turns `legacy` off, which moves SentencePiece's spaces around them
        differing.remove("special tokens")
        verdict.notes.append("Triton splits a run of special tokens otherwise than the original does.")
    detail = f"other ids for {', '.join(differing)}" if differing else f"the same ids for {len(samples)} texts"
    verdict.check("tokenizer", not differing, detail)
    if tokenizer.eos_token_id is None:
        verdict.check("end of reply", False, "the tokenizer has no end token, without which Triton does not start")
    verdict.deliver(step.job, "Check the model's tokenizer files, or choose a later toolchain.")
