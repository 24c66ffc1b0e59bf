"""The options of `run`, `compare` and `serve`."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

Parser = argparse.ArgumentParser
SAMPLING: dict[str, Any] = {"max_tokens": 512, "temperature": 0.7, "top_k": 40, "top_p": 0.95, "frequency_penalty": 0.0}
_ARTIFACT = "a cell's folder, or a file in it"


def _between(kind: type[int] | type[float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        try:
            if least <= (value := kind(text)) <= most:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"`{text}` is not a {'whole ' * (kind is int)}number from {least} to {most}")

    return number


def _model_options(parser: Parser, size: Callable[[str], int]) -> None:
    add = parser.add_argument
    add("--context", type=_between(int, 16, 1 << 24), default=4096, metavar="N", help="in tokens (default: 4096)")
    add("--memory", type=size, metavar="SIZE", help="such as 1G (default: 90%% of the host's)")
    add("--cpus", type=_between(int, 1, 4096), metavar="N", help="cores (default: all)")
    add("--trust-remote-code", action="store_true", help="run the model's own Python, if it was built as trusted")
    add("--allow-unsandboxed-code", action="store_true", help="native runtime: run a trusted model's own code")
    add("--runtime", choices=["docker", "native"], help="where it runs (default: where it was built)")
    add("--python", help="native runtime: use this Python and its packages, or `current`")
    add("--store", type=Path, metavar="DIR", help="for logs and known checksums (default: ~/.cache/modelfarm/store)")
    add("--accept-nvidia-licence", "--accept-nvidia-license", action="store_true", help="allow NVIDIA's software")
    add("--json", action="store_true", help="print only JSON to standard output")


def _prompt_options(parser: Parser, **defaults: Any) -> None:
    add = parser.add_argument
    add("-p", "--prompt", metavar="TEXT", help="default: standard input")
    add("--system", metavar="TEXT", help="the system message of a chat")
    add("--raw", action="store_true", help="continue the text, without the model's chat template")
    for flags, kind, least, most, meaning in (
        (["-n", "--max-tokens"], int, 1, 1 << 24, "the longest answer"),
        (["--temperature"], float, 0, 100, "0 takes the likeliest token"),
        (["--top-k"], int, 0, 1 << 24, "choose among this many tokens; 0 for all"),
        (["--top-p"], float, 0, 1, "choose among the tokens that hold this much probability"),
        (["--frequency-penalty"], float, -2, 2, "taken off a token's logit for each time it is among the last 64"),
    ):
        add(*flags, type=_between(kind, least, most), metavar="N", help=f"{meaning} (default: %(default)s)")
    add("--seed", type=_between(int, 0, 2**31 - 1), metavar="N", help="default: a new one, which is printed")
    parser.set_defaults(**SAMPLING | defaults)


class _NoKeyHere(argparse.Action):
    def __call__(self, parser: Parser, *_: Any, **__: Any) -> None:
        parser.error("every user can read a command line. Put the key in MODELFARM_API_KEY, or use --api-key-file")


def add_use_commands(command: Callable[[str, str], Parser], size: Callable[[str], int]) -> None:
    run = command("run", "answer a prompt, or chat, with an exported model")
    run.add_argument("artifact", metavar="ARTIFACT", help=_ARTIFACT)
    run.add_argument("--chat", action="store_true", help="take each line as a turn (the default on a terminal)")
    _prompt_options(run)

    compare = command("compare", "put one prompt to several exported models, and show the answers side by side")
    compare.add_argument("artifacts", nargs="+", metavar="ARTIFACT", help=f"{_ARTIFACT}; the first is the baseline")
    _prompt_options(compare, temperature=0.0, max_tokens=128)

    serve, port = command("serve", "serve exported models over HTTP"), _between(int, 0, 65535)
    add = serve.add_argument
    add("artifacts", nargs="+", metavar="ARTIFACT", help=f"{_ARTIFACT}; each takes the next port")
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=port, default=8080, metavar="N", help="0 picks a free one (default: %(default)s)")
    keys = serve.add_mutually_exclusive_group()
    keys.add_argument("--api-key-file", type=Path, metavar="FILE", help="default: the key in MODELFARM_API_KEY")
    keys.add_argument("--no-api-key", action="store_true", help="let anyone who reaches the port use the model")
    add("--api-key", action=_NoKeyHere, help=argparse.SUPPRESS)
    add("--ui", action="store_true", help="also serve a chat page; needs modelfarm[ui]")
    add("--ui-port", type=port, metavar="N", help="default: the first free one from 7860")
    for parser in (run, compare, serve):
        _model_options(parser, size)
