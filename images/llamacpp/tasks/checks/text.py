"""Tokenizer and chat template."""

from __future__ import annotations

import re
from typing import Any

from harness.verdict import Verdict

from ..server import ask


def _tokenize(text: str, add_special: bool = True) -> list[int]:
    return list(ask("/tokenize", {"content": text, "add_special": add_special, "parse_special": True})["tokens"])


def check_tokenizer(verdict: Verdict, samples: list[dict[str, Any]]) -> None:
    faults = []
    for sample in samples:
        ids, expected = _tokenize(sample["text"]), sample["ids"]
        if ids == expected:
            continue
        if sample["normalized"] != sample["text"] and _tokenize(sample["normalized"]) == expected:
            verdict.notes.append(f"llama.cpp does not normalize Unicode as the original does ({sample['name']})")
            continue
        at = next(index for index, (a, b) in enumerate(zip([*ids, None], [*expected, -1], strict=False)) if a != b)
        faults.append(f"{sample['name']} gives {ids[at : at + 4]} at token {at}, not {expected[at : at + 4]}")
    names = ", ".join(sample["name"] for sample in samples)
    verdict.check("tokenizer", not faults, "; ".join(faults) or f"the same ids for {names}")


def check_template(verdict: Verdict, chat: dict[str, Any], prompt: list[int]) -> None:
    # No fault, since llama.cpp spaces SentencePiece text after a special token its own way for sound models too.
    if _tokenize(chat["prompt"], add_special=False) != prompt:
        verdict.notes.append("llama.cpp splits the text around a chat's special tokens otherwise than the original")
    for rendering in chat["renderings"]:
        request = {"messages": rendering["messages"], "chat_template_kwargs": rendering["options"]}
        # The server leaves a leading BOS to its tokenizer. Between the parts stands today's date.
        found = ask("/apply-template", request)["prompt"].removeprefix(chat["bos"])
        parts = [rendering["parts"][0].removeprefix(chat["bos"]), *rendering["parts"][1:]]
        if not re.fullmatch(".*".join(map(re.escape, parts)), found):
            verdict.check("chat template", False, f"renders {found!r}, not {'<date>'.join(parts)!r}")
            return
    verdict.check("chat template", True, f"{len(chat['renderings'])} conversations render the same")
