"""The options of a request for text."""

from __future__ import annotations

from .sampling import Sampling
from .server import BadRequestError, Json

_RANGES = {
    "max_tokens": (int, 1, 2**31),
    "temperature": (float, 0, 100),
    "top_k": (int, 0, 2**31),
    "top_p": (float, 0, 1),
    "frequency_penalty": (float, -2, 2),
    "seed": (int, 0, 2**63),
}
# Ignoring these would give another answer than the one asked for. Each has the value that changes nothing.
_UNSUPPORTED = {
    **dict.fromkeys(("presence_penalty", "min_p", "logprobs", "echo"), 0),
    **dict.fromkeys(("n", "best_of", "repeat_penalty", "repetition_penalty"), 1),
    "tools": [],
    "logit_bias": {},
    "suffix": "",
    "response_format": {"type": "text"},
}


def sampling_of(request: Json, room: int) -> Sampling:
    """`room` is the number of tokens that the context has left."""
    for name, neutral in _UNSUPPORTED.items():
        if request.get(name, neutral) != neutral:
            raise BadRequestError(f"`{name}` is not supported for this format")
    given = {"max_tokens": request.get("max_completion_tokens", room)}
    given.update({name: request[name] for name in _RANGES if name in request})
    for name, value in given.items():
        kind, least, most = _RANGES[name]
        if type(value) not in (int, kind) or not least <= value <= most:
            raise BadRequestError(f"`{name}` must be a {'whole ' * (kind is int)}number from {least} to {most}")
    return Sampling(**{**given, "max_tokens": min(given["max_tokens"], room)})


def texts_of(request: Json, name: str) -> list[str]:
    given = request.get(name, [])
    texts = given if isinstance(given, list) else [given]
    if not all(isinstance(text, str) and text for text in texts):
        raise BadRequestError(f"`{name}` must be a text or a list of texts, and none may be empty")
    return texts


def messages_of(request: Json) -> list[Json]:
    try:
        return [
            {"role": str(message["role"]), "content": _joined(message["content"])} for message in request["messages"]
        ]
    except (KeyError, TypeError):
        raise BadRequestError("`messages` must be a list, each with a `role` and text as its `content`") from None


def _joined(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(part["text"] for part in content)
