"""Read a tokenizer as its author meant it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any


def _json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def mend_auto_tokenizer() -> None:
    """transformers 5 misreads two kinds of tokenizer that call themselves Llama's.

    It rebuilds a byte-level one (DeepSeek) as SentencePiece, which loses all spaces. And it drops the leading space of
    a SentencePiece one that has no tokenizer.json, for model types such as Mistral.
    """
    from transformers import AutoTokenizer, LlamaTokenizer, PreTrainedTokenizerFast

    automatic = AutoTokenizer.from_pretrained

    def from_pretrained(folder: Any, *args: Any, **options: Any) -> Any:
        config = _json(Path(folder, "tokenizer_config.json"))
        if str(config.get("tokenizer_class")).startswith("LlamaTokenizer") and not config.get("auto_map"):
            if not Path(folder, "tokenizer.json").exists():
                return LlamaTokenizer.from_pretrained(folder)
            if (_json(Path(folder, "tokenizer.json")).get("decoder") or {}).get("type") == "ByteLevel":
                return PreTrainedTokenizerFast.from_pretrained(folder)
        return automatic(folder, *args, **options)

    AutoTokenizer.from_pretrained = from_pretrained
