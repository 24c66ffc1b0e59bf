"""Ask a running model. Every format is asked in the same words, at OpenAI's routes."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from modelfarm.core.errors import FarmError

from .instance import Instance
from .programs import EMBEDS
from .wire import BROKEN, response_to

Message = dict[str, str]
# llama-server would otherwise apply the temperature last, add samplers of its own, and hide a model's thoughts.
_AS_THE_OTHERS = {
    "samplers": ["penalties", "temperature", "top_k", "top_p"],
    "repeat_last_n": 64,
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "mirostat": 0,
    "reasoning_format": "none",
}


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    frequency_penalty: float
    seed: int


@dataclass
class Answer:
    text: str = ""
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    tokens: int | None = None
    tokens_per_second: float | None = None  # after the first, which waits for the prompt
    seconds: float = 0.0
    labels: list[dict[str, Any]] | None = None
    embedding: list[float] | None = None


def _complaint(instance: Instance, body: Any) -> FarmError:
    error = body.get("error", body) if isinstance(body, dict) else body
    message = str(error.get("message", error) if isinstance(error, dict) else error)[:600].rstrip(".")
    remedy = "Shorten the text, or raise --context" if "context" in message else "Change the prompt or the options"
    return FarmError(f"{instance.model.id}: {message}.\n{remedy}.")


@contextmanager
def _asked(instance: Instance, route: str, request: dict[str, Any]) -> Iterator[Any]:
    try:
        with response_to(instance.socket, route, {"model": instance.model.id, **request}) as response:
            if response.status != 200:
                raise _complaint(instance, json.loads(response.read()))
            yield response
    except (*BROKEN, ValueError):
        raise instance.failure() from None


def _events(instance: Instance, route: str, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    with _asked(instance, route, {**request, "stream": True, "stream_options": {"include_usage": True}}) as response:
        for line in response:
            if line.strip() == b"data: [DONE]":
                return
            if line.startswith(b"data: "):
                event = json.loads(line[6:].decode(errors="replace"))
                if "error" in event:
                    raise _complaint(instance, event)
                yield event
    raise instance.failure()


def _write(instance: Instance, prompt: str | Sequence[Message], sampling: Sampling, answer: Answer) -> Iterator[str]:
    route, name = ("/v1/completions", "prompt") if isinstance(prompt, str) else ("/v1/chat/completions", "messages")
    is_llama = instance.model.program.toolchain.backend == "llamacpp"
    first = None
    for event in _events(instance, route, {name: prompt, **asdict(sampling), **(_AS_THE_OTHERS if is_llama else {})}):
        first = first or time.monotonic()
        for choice in event.get("choices") or ():
            answer.finish_reason = choice.get("finish_reason") or answer.finish_reason
            if piece := choice.get("text") or (choice.get("delta") or {}).get("content"):
                answer.text += piece
                yield piece
        if usage := event.get("usage"):
            answer.prompt_tokens, answer.tokens = usage["prompt_tokens"], usage["completion_tokens"]
            later, seconds = usage["completion_tokens"] - 1, time.monotonic() - first
            answer.tokens_per_second = round(later / seconds, 1) if later > 0 and seconds else None


def _encode(instance: Instance, text: str, answer: Answer) -> str:
    embeds = instance.model.program.task == EMBEDS
    with _asked(instance, "/v1/embeddings" if embeds else "/predict", {"input": text}) as response:
        (found,) = json.loads(response.read())["data"]
    if embeds:
        answer.embedding = found["embedding"]
        return json.dumps([round(value, 6) for value in found["embedding"]])
    answer.labels = found
    return "\n".join(f"{entry['score']:.4f}  {entry['label']}" for entry in found)


def ask(instance: Instance, prompt: str | Sequence[Message], sampling: Sampling, answer: Answer) -> Iterator[str]:
    """Yields the text as it comes, and fills `answer` in. A text is continued; messages go through the template."""
    started = time.monotonic()
    if instance.model.program.writes:
        yield from _write(instance, prompt, sampling, answer)
    else:
        answer.text = _encode(instance, str(prompt), answer)
        yield answer.text
    answer.seconds = round(time.monotonic() - started, 3)


def as_prompt(text: str, is_chat: bool, earlier: Sequence[Message] = ()) -> str | list[Message]:
    return [*earlier, {"role": "user", "content": text}] if is_chat else text


def summary(answer: Answer) -> str:
    if answer.tokens is None:
        return f"{1000 * answer.seconds:.0f} ms"
    speed = f", {answer.tokens_per_second} tokens/s" if answer.tokens_per_second else ""
    return (
        f"{answer.tokens} token{'s' * (answer.tokens != 1)}{speed}{', cut short' * (answer.finish_reason == 'length')}"
    )
