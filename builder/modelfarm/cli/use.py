"""What `run`, `compare` and `serve` share."""

from __future__ import annotations

import re
import secrets
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields

from modelfarm.core.errors import UsageError
from modelfarm.core.paths import default_store
from modelfarm.store.store import Store
from modelfarm.using.asking import Message, Sampling
from modelfarm.using.models import Choices, Model, open_model

from .parser_use import SAMPLING
from .progress import PlainLines

_LONGEST_PROMPT = 16 << 20


def printable(text: str) -> str:
    """An answer keeps its tabs and lines, and must not drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "", text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def open_models(typed: Sequence[str], arguments: Namespace) -> list[Model]:
    given = {field.name: getattr(arguments, field.name) for field in fields(Choices)[2:]}
    choices = Choices(Store(arguments.store or default_store()), PlainLines(), **given)
    return [open_model(name, choices) for name in typed]


def sampling_from(arguments: Namespace) -> Sampling:
    seed = secrets.randbits(31) if arguments.seed is None else arguments.seed
    return Sampling(**{name: getattr(arguments, name) for name in SAMPLING}, seed=seed)


def decoded(raw: bytes) -> str:
    """Text as editors and shells save it: with a byte order mark, or Windows' line ends."""
    try:
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError:
        raise UsageError("the prompt is not UTF-8 text.\nSave it as UTF-8.") from None
    return text.replace("\r\n", "\n").removesuffix("\n")


def prompt_from(arguments: Namespace) -> str:
    text = arguments.prompt
    if text is not None:
        decoded(text.encode(errors="surrogateescape"))
    elif not sys.stdin.isatty():
        if len(raw := sys.stdin.buffer.read(_LONGEST_PROMPT + 1)) > _LONGEST_PROMPT:
            raise UsageError(f"the prompt is longer than {_LONGEST_PROMPT >> 20} MiB.\nShorten it.")
        text = decoded(raw)
    if not text or not text.strip():
        raise UsageError("there is no prompt.\nGive it with --prompt, or on standard input.")
    return str(text)


def opening(model: Model, arguments: Namespace) -> tuple[bool, list[Message]]:
    """Whether the prompt is a turn of a chat, and what comes before it."""
    is_chat = model.program.writes and model.program.has_template and not arguments.raw
    if arguments.system is not None and not is_chat:
        why = "--raw leaves out the chat template" if arguments.raw else f"{model.id} has no chat template"
        raise UsageError(f"--system needs a chat, and {why}.\nMake it part of the prompt.")
    return is_chat, [] if arguments.system is None else [{"role": "system", "content": arguments.system}]
