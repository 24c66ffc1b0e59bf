"""Templates in which models' names and answers stay text."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

import jinja2

from modelfarm.core.units import show_seconds, show_size

from .columns import COLUMNS, SPEED, filled
from .rows import CONTEXT_TOKENS, MEASURES

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Verbatim(str):
    """Markdown that is not to be escaped again."""


def printable(text: str) -> str:
    return _CONTROLS.sub(" ", text)


def _escaped(value: object) -> str:
    if isinstance(value, Verbatim):
        return value
    # An underscore inside a word, as in Q4_K_M, marks nothing.
    return re.sub(r"[\\`*\[\]<>|&~#$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split()))


def fenced(text: str, language: str = "text") -> Verbatim:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return Verbatim(f"{fence}{language}\n{text}\n{fence}")


@cache
def templates(for_html: bool) -> jinja2.Environment:
    """Every value that a template shows is escaped, for HTML or for Markdown."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=for_html,
        finalize=None if for_html else _escaped,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"size": show_size, "seconds": show_seconds, "fenced": fenced, "verbatim": Verbatim}
    environment.globals |= {
        "columns_of": lambda rows: filled((*COLUMNS, SPEED), rows),
        "context_tokens": CONTEXT_TOKENS,
        "measures": MEASURES,
    }
    return environment
