"""Ask the artifact, on the GPU, what the original was asked."""

from __future__ import annotations

import json
from typing import Any

from harness.step import Step, StepError

from .programs import run_program
from .runner import REPLIES, REQUESTS
from .tokenizer import load_tokenizer
from .versions import record_versions

_ANSWER_TOKENS = 128


def answer(step: Step, command: list[str], requests: list[dict[str, Any]]) -> list[list[int]]:
    """Each request has a `prompt` in tokens, the `most` new ones, and the `end` token."""
    REQUESTS.write_text(json.dumps(requests))
    run_program(step, command)
    return list(json.loads(REPLIES.read_bytes()))


def run(step: Step) -> None:
    record_versions(step)
    params = step.job.params
    reference = json.loads((step.inputs["reference"] / "reference.json").read_bytes())
    tokenizer = load_tokenizer(step.inputs["tokenizer"] / params["tokenizer"])
    original = reference["generation"]
    prompt = tokenizer(params["prompt"]).input_ids if params["prompt"] else original["prompt"]
    if params["prompt"] and len(prompt) > params["max_input_len"]:
        raise StepError(f"`prompt` has {len(prompt)} tokens.\nShorten it, or raise `max_input_len`.")
    most = min(params["max_output_len"], _ANSWER_TOKENS if params["prompt"] else original["limit"])
    # Two tokens after each prefix: the second one comes from the KV cache.
    asked = [(chunk[: at + 1], 2) for chunk in reference["chunks"] for at in range(len(chunk) // 2, len(chunk) - 1)]
    asked.append((prompt[-params["max_input_len"] :], most))
    requests = [{"prompt": tokens, "most": most, "end": tokenizer.eos_token_id} for tokens, most in asked]
    *choices, reply = answer(step, params["command"], requests)
    text = tokenizer.decode(reply, skip_special_tokens=True)
    answers = {"choices": choices, "reply": reply, "text": text, "is_own_prompt": bool(params["prompt"])}
    (step.job.out / "answers.json").write_text(json.dumps(answers))
