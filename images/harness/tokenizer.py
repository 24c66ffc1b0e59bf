"""Read a tokenizer as its author meant it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any


def respect_byte_level_tokenizers() -> None:
    """transformers 5 rebuilds whatever calls itself a Llama tokenizer as SentencePiece, and so loses all spaces.

    DeepSeek's byte-level tokenizers call themselves that. From here on, AutoTokenizer reads such a one from its file.
    """
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    automatic = AutoTokenizer.from_pretrained

    def from_pretrained(folder: Any, *args: Any, **options: Any) -> Any:
        tokenizer, file = automatic(folder, *args, **options), Path(folder, "tokenizer.json")
        if type(tokenizer).__name__.startswith("Llama") and file.exists():
            decoder = json.loads(file.read_bytes()).get("decoder") or {}
            if decoder.get("type") == "ByteLevel":
                return PreTrainedTokenizerFast.from_pretrained(folder)
        return tokenizer

    AutoTokenizer.from_pretrained = from_pretrained
