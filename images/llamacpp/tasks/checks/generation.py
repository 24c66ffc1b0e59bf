"""The file generates, and a reply ends where the original's does."""

from __future__ import annotations

from typing import Any

from harness.verdict import Verdict

from ..server import ask

_TIMED_TOKENS = 8


def _complete(prompt: list[int], tokens: int, **options: Any) -> dict[str, Any]:
    greedy = {"temperature": 0, "top_k": 1, "repeat_penalty": 1, "return_tokens": True, "cache_prompt": True}
    return dict(ask("/completion", {"prompt": prompt, "n_predict": tokens, **greedy, **options}))


def _ends(answer: dict[str, Any]) -> bool:
    return bool(answer["stop_type"] == "eos")


def _record_speed(verdict: Verdict, prompt: list[int], answer: dict[str, Any]) -> None:
    """The first token comes with the prompt, and its time is not among the predicted ones'."""
    if len(answer["tokens"]) < _TIMED_TOKENS:
        answer = _complete(prompt, _TIMED_TOKENS, ignore_eos=True)
    count, milliseconds = answer["timings"]["predicted_n"], answer["timings"]["predicted_ms"]
    if count > 1 and milliseconds:
        verdict.metrics["tokens_per_second"] = round(1000 * (count - 1) / milliseconds, 1)


def check_generation(verdict: Verdict, original: dict[str, Any], chat: dict[str, Any] | None, lossless: bool) -> None:
    prompt, reply = original["prompt"], original["reply"]
    answer = _complete(prompt, original["limit"])
    verdict.sample = answer["content"]
    verdict.check("generation", bool(answer["tokens"]), f"{len(answer['tokens'])} tokens: {answer['content']!r}")
    _record_speed(verdict, prompt, answer)
    if not chat:
        return

    for token in {reply[-1] if original["ended"] else None, chat["end_of_turn"]} - {None}:
        if not _ends(_complete(prompt, 1, logit_bias=[[token, 1e4]])):
            piece = ask("/detokenize", {"tokens": [token]})["content"]
            remedy = "make it the tokenizer's `eos_token`"
            verdict.check(
                "end of reply", False, f"token {token} {piece!r} ends a reply but does not stop llama.cpp: {remedy}"
            )
            return
    if not original["ended"]:
        verdict.check("end of reply", True, f"the original runs past {len(reply)} tokens; its stop token is honoured")
    elif _ends(answer) and len(answer["tokens"]) == len(reply):
        verdict.check("end of reply", True, f"after {len(reply)} tokens, like the original's")
    elif lossless and original["clearly"]:
        # A near tie can send a greedy reply another way, so follow the original's up to its last token.
        cut_short = _ends(answer) and answer["tokens"] == reply[: len(answer["tokens"])]
        ends = not cut_short and _ends(_complete(prompt + reply[:-1], 1))
        verdict.check("end of reply", ends, f"{'ends' if ends else 'does not end'} where the original's reply does")
    else:
        verdict.check("end of reply", True, "the original's stop token is honoured")
        if not _ends(answer):
            verdict.notes.append(
                f"its test reply runs past {original['limit']} tokens; the original's has {len(reply)}"
            )
