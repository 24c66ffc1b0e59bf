from __future__ import annotations

from pathlib import Path
from typing import Any

from harness.step import StepError


def load_tokenizer(folder: Path) -> Any:
    """As Triton's preprocessing does. The folder has Python files only if the user trusts them."""
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(str(folder), legacy=False, padding_side="left", trust_remote_code=True)
    except Exception as error:
        raise StepError(f"this image cannot load the tokenizer: {error}\nChoose a later toolchain.") from error
