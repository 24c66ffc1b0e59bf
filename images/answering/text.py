"""OpenAI's completion and chat routes, for any model that turns tokens into tokens."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .options import messages_of, sampling_of, texts_of
from .sampling import Sampling
from .server import BadRequestError, Json, Route

# Given a prompt, it hands each new token to a function, for as long as that returns True.
Generate = Callable[[list[int], Sampling, Callable[[int], bool]], None]
# SentencePiece drops the space of a text's first token, so a completion is decoded behind some of its prompt.
_TOKENS_BEFORE = 4


def settings_of(folder: Path) -> Json:
    """The model's configs as one."""
    settings: Json = {}
    for path in filter(Path.exists, (folder / "config.json", folder / "generation_config.json")):
        config = json.loads(path.read_bytes())
        settings.update({k: v for k, v in {**(config.get("text_config") or {}), **config}.items() if v is not None})
    return settings


def decoder_start(settings: Json) -> list[int]:
    """What an encoder-decoder's reply begins with."""
    return [settings[name] for name in ("decoder_start_token_id", "forced_bos_token_id") if name in settings]


class Reply:
    """Turns tokens into text, and holds back what may yet become a character or a stop text."""

    def __init__(self, decode: Callable[[list[int]], str], before: list[int], stops: Collection[str]) -> None:
        self._decode, self._tokens, self._stops = decode, list(before), stops
        self._start, self._given = len(decode(before)), 0
        self.is_stopped = False

    def more(self, token: int | None) -> str:
        """None ends it."""
        self._tokens += [] if token is None else [token]
        text = self._decode(self._tokens)[self._start :]
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            text, self.is_stopped = text[: min(found)], True
        elif token is not None:
            text = text.rstrip("\ufffd")
            begun = [size for stop in self._stops for size in range(len(stop)) if text.endswith(stop[:size])]
            text = text[: len(text) - max(begun, default=0)]
        new, self._given = text[self._given :], max(self._given, len(text))
        return new


@dataclass(frozen=True)
class Writer:
    name: str
    tokenizer: Any
    settings: Json
    context: int
    generate: Generate
    longest_prompt: int | None = None  # an engine has limits of its own
    longest_reply: int | None = None

    def routes(self) -> dict[str, Route]:
        return {"/v1/completions": partial(self._answer, False), "/v1/chat/completions": partial(self._answer, True)}

    def _prompt(self, is_chat: bool, request: Json) -> list[int]:
        if not is_chat:
            if len(prompts := texts_of(request, "prompt")) != 1:
                raise BadRequestError("`prompt` must be one text")
            return list(self.tokenizer(prompts[0]).input_ids)
        if not self.tokenizer.chat_template:
            raise BadRequestError("this model has no chat template. Use /v1/completions")
        try:
            text = self.tokenizer.apply_chat_template(messages_of(request), tokenize=False, add_generation_prompt=True)
        except Exception as error:  # templates refuse some conversations on purpose
            raise BadRequestError(str(error)) from None
        return list(self.tokenizer(text, add_special_tokens=False).input_ids)

    def _room(self, prompt: list[int]) -> int:
        trained = self.settings.get("max_position_embeddings") or self.settings.get("n_positions") or self.context
        context = min(self.context, trained)
        longest = min(self.longest_prompt or context, context - 1)
        if not 0 < len(prompt) <= longest:
            raise BadRequestError(f"the prompt has {len(prompt)} tokens, and the context holds 1 to {longest}")
        room = context if self.settings.get("is_encoder_decoder") else context - len(prompt)
        return int(min(room, self.longest_reply or room))

    def _write(self, is_chat: bool, request: Json, put: Callable[[str], None]) -> tuple[str, Json]:
        """Returns why it ended, and the counts of tokens."""
        prompt, tokens = self._prompt(is_chat, request), []
        sampling, configured = sampling_of(request, self._room(prompt)), self.settings.get("eos_token_id")
        ends = {*(configured if isinstance(configured, list) else [configured]), self.tokenizer.eos_token_id}
        decode = partial(self.tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        continues = not is_chat and not self.settings.get("is_encoder_decoder")
        reply = Reply(decode, prompt[-_TOKENS_BEFORE:] if continues else [], texts_of(request, "stop"))

        def take(token: int) -> bool:
            tokens.append(token)
            if token not in ends:
                put(reply.more(token))
            return token not in ends and not reply.is_stopped and len(tokens) < sampling.max_tokens

        self.generate(prompt, sampling, take)
        put(reply.more(None))
        is_cut = len(tokens) == sampling.max_tokens and tokens[-1] not in ends and not reply.is_stopped
        counts = {"prompt_tokens": len(prompt), "completion_tokens": len(tokens), "total_tokens": len(prompt + tokens)}
        return "length" if is_cut else "stop", counts

    def _answer(self, is_chat: bool, request: Json, stream: Callable[[Json], None]) -> Json | None:
        streams, pieces = request.get("stream"), []
        kind = f"chat.completion{'.chunk' if streams else ''}" if is_chat else "text_completion"
        head = {"id": f"cmpl-{secrets.token_hex(12)}", "object": kind, "created": int(time.time()), "model": self.name}

        def shaped(text: str, why: str | None = None) -> Json:
            message = {"delta" if streams else "message": {"role": "assistant", "content": text}}
            return {**head, "choices": [{"index": 0, "finish_reason": why, **(message if is_chat else {"text": text})}]}

        why, usage = self._write(
            is_chat, request, lambda text: stream(shaped(text)) if streams else pieces.append(text)
        )
        last = {**shaped("".join(pieces), why), "usage": usage}
        if not streams:
            return last
        stream(last)
        return None
