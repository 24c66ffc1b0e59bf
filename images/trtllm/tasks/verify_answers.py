"""Compare an artifact's choices with the original's predictions, and with an unquantized engine's choices.

An engine gives no logits unless it is built to, which would be another engine. So each choice is scored by its regret:
how many nats the original puts it below its own first choice. Rounding only swaps near ties, which costs almost none.
"""

from __future__ import annotations

import json
import operator
from itertools import takewhile
from typing import Any

import numpy as np

from harness.step import Step
from harness.verdict import Verdict

# On SmolLM2-135M, bfloat16 gives 0.0008, and a wrong rotary base 0.1.
FAULT_REGRET = 0.02
COLLAPSE_REGRET = 4.0
COLLAPSE_TOP1 = 0.2
# With fewer, one near tie would decide the mean.
_FEWEST_CACHED = 20


def _score(verdict: Verdict, name: str, predictions: Any, chosen: list[int], lossless: bool) -> tuple[float, float]:
    if not all(0 <= token < predictions.shape[1] for token in chosen):
        verdict.check(name, False, "it chose tokens that the model does not have")
        return 0, 0
    regrets = predictions.max(1) - predictions[np.arange(len(chosen)), chosen]
    regret, top1 = float(regrets.mean()), float((regrets == 0).mean())
    passed = regret <= FAULT_REGRET if lossless else regret <= COLLAPSE_REGRET and top1 >= COLLAPSE_TOP1
    detail = f"regret {regret:.4f}, top-1 agreement {top1:.1%} over {len(chosen)} tokens"
    if not passed:
        detail += f"; unquantized, it should be under {FAULT_REGRET}" if lossless else "; the model has collapsed"
    verdict.check(name, passed, detail)
    return round(regret, 5), round(top1, 4)


def _check_cached(
    verdict: Verdict, predictions: Any, chunks: list[list[int]], choices: list[list[int]], lossless: bool
) -> None:
    """Where the first token is the passage's own, the original has also predicted the second."""
    following = [token for chunk in chunks for token in [*chunk[len(chunk) // 2 + 1 : -1], None]]
    rows = [row for row, choice in enumerate(choices) if len(choice) == 2 and choice[0] == following[row]]
    if len(rows) < _FEWEST_CACHED:
        verdict.notes.append("The model predicts too little of the passages for its KV cache to be checked.")
        return
    _score(verdict, "KV cache", predictions[[row + 1 for row in rows]], [choices[row][1] for row in rows], lossless)


def _shared_start(reply: list[int], other: list[int]) -> str:
    shared = sum(1 for _ in takewhile(bool, map(operator.eq, reply, other)))
    return "the same reply" if reply == other else f"the same first {shared} tokens of the reply"


def run(step: Step) -> None:
    verdict, params = Verdict(), step.job.params
    reference = json.loads((step.inputs["reference"] / "reference.json").read_bytes())
    answers = json.loads((step.inputs["answers"] / "answers.json").read_bytes())
    predictions = np.load(step.inputs["reference"] / "logprobs.npy", mmap_mode="r")
    predictions = predictions.reshape(-1, predictions.shape[-1])
    first = [choice[0] for choice in answers["choices"]]
    regret, top1 = _score(verdict, "predictions", predictions, first, params["lossless"])
    verdict.metrics.update(regret=regret, top1=top1)
    _check_cached(verdict, predictions, reference["chunks"], answers["choices"], params["lossless"])
    verdict.sample = answers["text"]
    verdict.notes += params["notes"]
    original, reply = reference["generation"], answers["reply"]
    if (
        not answers["is_own_prompt"]
        and original["ended"]
        and reply[: len(original["reply"])] == original["reply"] != reply
    ):
        verdict.notes.append(f"Replies end on token {original['reply'][-1]}, not on `eos_token`. Send it as `end_id`.")
    if "baseline" in step.inputs:
        baseline = json.loads((step.inputs["baseline"] / "answers.json").read_bytes())
        agreement = float(np.mean(np.equal(first, [choice[0] for choice in baseline["choices"]])))
        detail = f"the same choice for {agreement:.1%} of tokens, and {_shared_start(reply, baseline['reply'])}"
        verdict.check(f"beside {params['baseline']}", agreement >= COLLAPSE_TOP1, detail)
        verdict.metrics[f"top1_beside_{params['baseline']}"] = round(agreement, 4)
    fault = "If the model overflows fp16, use bf16. Otherwise try another toolchain."
    verdict.deliver(step.job, fault if params["lossless"] else "Use more bits.")
