"""An exported folder's tokenizer and chat template, against what the reference saw."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import transformers

from harness.tokenizer import mend_auto_tokenizer
from harness.verdict import Verdict

from . import text


def check_text(verdict: Verdict, folder: Path, reference: dict[str, Any], trusted: bool) -> Any:
    """Returns the tokenizer, if the model has one."""
    if "tokenizations" not in reference:
        return None
    if not transformers.__version__.startswith("4."):
        mend_auto_tokenizer()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
    samples = reference["tokenizations"]
    wrong = [sample["name"] for sample in samples if tokenizer(sample["text"]).input_ids != sample["ids"]]
    names = ", ".join(wrong or [sample["name"] for sample in samples])
    verdict.check("tokenizer", not wrong, f"{'other' if wrong else 'the same'} ids for {names}")
    if chat := reference.get("chat"):
        conversations = [rendering["messages"] for rendering in chat["renderings"]]
        same = bool(tokenizer.chat_template) and text.renderings(tokenizer, conversations) == chat["renderings"]
        verdict.check(
            "chat template", same, f"{len(conversations)} conversations render {'the same' if same else 'otherwise'}"
        )
    return tokenizer
