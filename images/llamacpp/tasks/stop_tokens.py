"""Carry a chat's stop token into the file. Upstream's converter does not read generation_config.json's."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

# llama.cpp stops at these by their text, so files that have them stay as upstream writes them.
_KNOWN_BY_TEXT = {
    "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>",
    "<|return|>", "<|call|>", "<EOT>",
}  # fmt: skip
_PLACES = ("tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id")


def add_stop_tokens(writer: Any, source: Path) -> None:
    written = {key: entry.value for key, entry in writer.kv_data[0].items()}
    template, tokens = written.get("tokenizer.chat_template"), written.get("tokenizer.ggml.tokens")
    if not template or not tokens:
        return
    configs = [
        json.loads(path.read_bytes())
        for name in ("generation_config", "config")
        if (path := source / f"{name}.json").exists()
    ]
    listed: Any = next((config["eos_token_id"] for config in configs if config.get("eos_token_id") is not None), [])
    stops = {written.get(key) for key in (*_PLACES, "tokenizer.ggml.eos_token_id")}
    free = [key for key in _PLACES if key not in written]
    for index in listed if isinstance(listed, list) else [listed]:
        if free and index not in stops and 0 <= index < len(tokens):
            text = tokens[index] if isinstance(tokens[index], str) else tokens[index].decode(errors="replace")
            if text in template and text not in _KNOWN_BY_TEXT:
                writer.add_uint32(free.pop(0), index)
