"""A tokenizer's tokens and ids, from whichever files hold them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .texts import TOKENIZER, TOKENIZER_CONFIG, Texts

_PIECES_FILES = ("tokenizer.model", "spiece.model")  # others, such as XLM-R's, are renumbered when loaded
_CONTROL, _USER_DEFINED = 3, 4


@dataclass
class Vocabulary:
    ids: dict[str, int] = field(default_factory=dict)
    added: dict[str, bool] = field(default_factory=dict)  # tokens matched whole, and whether each is special
    is_whole: bool = True  # false if the main file is of a kind that only the model's own code reads


def content_of(token: Any) -> str | None:
    """Configs write a token as text, or as an object with its options."""
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) else None


def token_for(role: str, texts: Texts) -> str | None:
    return content_of(texts.json(TOKENIZER_CONFIG).get(role) or texts.json("special_tokens_map.json").get(role))


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Of a protocol buffer."""
    at = 0

    def number() -> int:
        nonlocal at
        value = 0
        for shift in range(0, 70, 7):
            value, at = value | (message[at] & 127) << shift, at + 1
            if message[at - 1] < 128:
                break
        return value

    while at < len(message):
        tag, kind = divmod(number(), 8)
        if kind == 0:
            yield tag, number()
        else:
            size = number() if kind == 2 else {1: 8, 5: 4}[kind]
            at += size
            yield tag, message[at - size : at]


def _sentence_pieces(model: bytes) -> Vocabulary:
    try:
        pieces = [dict(_fields(piece)) for tag, piece in _fields(model) if tag == 1]
        ids = {piece[1].decode(): index for index, piece in enumerate(pieces)}
    except (LookupError, ValueError, TypeError, AttributeError):  # Llama 3's file of this name is a tiktoken list
        return Vocabulary(is_whole=False)
    added = {p[1].decode(): p[3] == _CONTROL for p in pieces if p.get(3) in (_CONTROL, _USER_DEFINED)}
    return Vocabulary(ids, added, is_whole=bool(ids))


def _main_tokens(texts: Texts) -> Vocabulary:
    if TOKENIZER in texts:
        tokens = texts.json(TOKENIZER)["model"].get("vocab", {})
        return Vocabulary(dict(tokens) if isinstance(tokens, dict) else {t[0]: i for i, t in enumerate(tokens)})
    if "vocab.json" in texts and all(isinstance(index, int) for index in texts.json("vocab.json").values()):
        return Vocabulary(dict(texts.json("vocab.json")))
    if "vocab.txt" in texts:
        return Vocabulary({t: i for i, t in enumerate(texts.text("vocab.txt").rstrip("\n").split("\n"))})
    if pieces := next((name for name in _PIECES_FILES if name in texts), None):
        return _sentence_pieces(texts.contents[pieces])
    return Vocabulary(is_whole=False)


def vocabulary_of(texts: Texts) -> Vocabulary:
    vocabulary = _main_tokens(texts)
    added = [
        *({"id": index, "content": token} for token, index in texts.json("added_tokens.json").items()),
        *({**t, "id": i} for i, t in (texts.json(TOKENIZER_CONFIG).get("added_tokens_decoder") or {}).items()),
        *(texts.json(TOKENIZER).get("added_tokens") or ()),
    ]
    for token in added:
        vocabulary.ids[token["content"]] = int(token["id"])
        vocabulary.added[token["content"]] = bool(token.get("special"))
    return vocabulary
