"""What the original tokenizer and chat template make of the probe texts."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

import jinja2

# Stands for today's date in a rendered template, so that a cached reference does not go stale overnight.
DATE_MARK = "\ue000"
_DAY = "1 March 2025"
# Servers fill these in with defaults of their own, so both sides are given them.
_TEMPLATE_OPTIONS = {"enable_thinking": False, "date_string": _DAY, "datetime": _DAY}


def is_media_placeholder(token: str) -> bool:
    return bool(re.fullmatch(r"<.*(image|audio|video).*>", token))


def tokenizations(tokenizer: Any, samples: dict[str, str]) -> list[dict[str, Any]]:
    specials = {*tokenizer.all_special_tokens, *_added_special_tokens(tokenizer)[:24]}
    # Converters may drop the tokens that no text holds at inference.
    specials = {token for token in specials if token != tokenizer.mask_token and not is_media_placeholder(token)}
    samples = {**samples, "special tokens": "".join(sorted(specials))}
    return [
        {"name": name, "text": text, "normalized": _normalized(tokenizer, text), "ids": tokenizer(text).input_ids}
        for name, text in samples.items()
        if text
    ]


def _added_special_tokens(tokenizer: Any) -> list[str]:
    return [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]


def _normalized(tokenizer: Any, text: str) -> str:
    """The text in the Unicode form that the tokenizer brings it to, if any."""
    normalizer = getattr(getattr(tokenizer, "backend_tokenizer", None), "normalizer", None)
    if normalizer is not None:
        wanted = normalizer.normalize_str(text)
        for form in ("NFC", "NFKC", "NFD"):
            candidate = unicodedata.normalize(form, text)
            if normalizer.normalize_str(candidate) == wanted and unicodedata.is_normalized(form, wanted):
                return candidate
    return text


def _render(tokenizer: Any, messages: list[dict[str, str]], date: str, open_reply: bool = True) -> str:
    options = {"add_generation_prompt": open_reply, "strftime_now": lambda _: date, **_TEMPLATE_OPTIONS}
    return str(tokenizer.apply_chat_template(messages, tokenize=False, **options))


def renderings(tokenizer: Any, conversations: list[list[dict[str, str]]]) -> list[dict[str, Any]]:
    rendered = []
    for messages in conversations:
        try:
            text = _render(tokenizer, messages, DATE_MARK)
        except jinja2.TemplateError:
            if messages[0]["role"] != "system":  # some templates refuse a system message on purpose
                raise
        else:
            rendered.append({"messages": messages, "options": _TEMPLATE_OPTIONS, "parts": text.split(DATE_MARK)})
    return rendered


def chat_prompt(tokenizer: Any, question: str) -> str:
    return _render(tokenizer, [{"role": "user", "content": question}], _DAY)


def end_of_turn(tokenizer: Any) -> int | None:
    """The special token with which the template closes a reply."""
    messages = [{"role": "user", "content": "Ready?"}, {"role": "assistant", "content": "Certainly."}]
    after_reply = _render(tokenizer, messages, "", open_reply=False).rpartition("Certainly.")[2]
    following = tokenizer(after_reply, add_special_tokens=False).input_ids
    return next((token for token in following if token in tokenizer.added_tokens_decoder), None)
