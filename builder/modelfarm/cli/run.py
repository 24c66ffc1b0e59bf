"""`modelfarm run`."""

from __future__ import annotations

import json
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain

from modelfarm.core.errors import FarmError
from modelfarm.using.asking import Answer, Message, Sampling, as_prompt, ask, summary
from modelfarm.using.instance import Instance, started

from .use import decoded, open_models, opening, printable, prompt_from, sampling_from, say


def _turns() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from filter(str.strip, map(decoded, sys.stdin.buffer))
        return
    import readline  # noqa: F401  (gives `input` editing and history)

    say("Ctrl-D ends.")
    while True:
        try:
            line = input("> " if sys.stdout.isatty() else "")
        except EOFError:
            return say("")
        if line.strip():
            yield line


def _answer(instance: Instance, prompt: str | list[Message], sampling: Sampling, as_json: bool) -> str:
    answer = Answer()
    for piece in ask(instance, prompt, sampling, answer):
        if not as_json:
            print(printable(piece), end="", flush=True)
    described = {"id": instance.model.id, **asdict(answer), "seed": sampling.seed}
    print(json.dumps(described) if as_json else "", flush=True)
    is_random = sampling.temperature and answer.tokens
    say(f"[{summary(answer)}{f', seed {sampling.seed}' if is_random else ''}]")
    return answer.text


def run(arguments: Namespace) -> int:
    try:
        (model,) = open_models([arguments.artifact], arguments)
        (is_chat, earlier), sampling = opening(model, arguments), sampling_from(arguments)
        has_turns = arguments.chat or (arguments.prompt is None and sys.stdin.isatty())
        first = [] if has_turns and arguments.prompt is None else [prompt_from(arguments)]
        with started(model, model.resources()) as instance:
            for text in chain(first, _turns() if has_turns else ()):
                try:
                    reply = _answer(instance, as_prompt(text, is_chat, earlier), sampling, arguments.json)
                except FarmError as refusal:
                    if not (has_turns and sys.stdin.isatty()) or instance.has_ended():
                        raise
                    say(str(refusal))  # one turn that is too long must not cost the conversation
                    continue
                earlier += [{"role": "user", "content": text}, {"role": "assistant", "content": reply}]
    except KeyboardInterrupt:
        say("")
        return 128 + signal.SIGINT
    return 0
