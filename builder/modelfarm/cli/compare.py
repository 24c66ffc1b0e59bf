"""`modelfarm compare`. The models run one after another, so that each has all the cores and memory."""

from __future__ import annotations

import json
import os
import re
import signal
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from modelfarm.core.errors import FarmError, UsageError
from modelfarm.core.units import show_size
from modelfarm.using.asking import Answer, Sampling, as_prompt, ask
from modelfarm.using.instance import started
from modelfarm.using.models import Model

from .table import table
from .use import open_models, opening, printable, prompt_from, sampling_from, say

MARK = "»"
_NARROWEST_COLUMN = 30
_SHOWN_VALUES = 6
Row = dict[str, Any]


def first_difference(baseline: str, text: str) -> int | None:
    """In characters, at the start of the word in which they part."""
    if baseline == text:
        return None
    common = os.path.commonprefix([baseline, text])  # noqa: RUF071  (these are no paths)
    is_inside_word = any(re.match("[A-Za-z]", either[len(common) :]) for either in (baseline, text))
    return len(re.sub(r"[A-Za-z]+\Z", "", common) if is_inside_word else common)


def _row(model: Model, text: str, sampling: Sampling, arguments: Namespace) -> Row:
    manifest, answer, error = model.artifact.manifest, Answer(), None
    say(f"asking  {model.id}")
    try:
        with started(model, model.resources()) as instance:
            list(ask(instance, as_prompt(text, *opening(model, arguments)), sampling, answer))
    except FarmError as failure:
        say(error := str(failure))
    facts = {"id": model.id, "path": str(model.artifact.folder), "size": manifest.size}
    return {**facts, "kl": manifest.verdict.metrics.get("kl"), **asdict(answer), "error": error}


def _against(baseline: Row, row: Row) -> Row:
    ours, theirs = row["embedding"], baseline["embedding"]
    are_vectors = ours and theirs and len(ours) == len(theirs)
    are_texts = not (ours or row["error"] or baseline["error"])
    return {
        **row,
        "first_difference": first_difference(baseline["text"], row["text"]) if are_texts else None,
        "cosine": sum(a * b for a, b in zip(ours, theirs, strict=True)) if are_vectors else None,  # both have length 1
    }


def _names(rows: Sequence[Row]) -> list[str]:
    """As short as tells them apart."""
    ids = [row["id"] for row in rows]
    if len(set(ids)) < len(ids):
        return [os.path.relpath(row["path"]) for row in rows]
    return [name.partition("/")[2] for name in ids] if len({name.partition("/")[0] for name in ids}) == 1 else ids


def _print_answers(rows: Sequence[Row]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def marked(row: Row, at: int | None) -> Text:
        text = row["error"] or row["text"]
        if row["embedding"]:
            text = f"{' '.join(f'{value:.4f}' for value in row['embedding'][:_SHOWN_VALUES])} …"
        if at is None or row["error"]:
            return Text(printable(text))
        return Text.assemble(printable(text[:at]), (MARK, "bold red"), (printable(text[at:]), "yellow"))

    places = [row["first_difference"] for row in rows]
    places[0] = min((at for at in places if at is not None), default=None)
    console, columns = Console(), list(zip(_names(rows), map(marked, rows, places), strict=True))
    abreast = max(1, console.width // _NARROWEST_COLUMN)
    for start in range(0, len(columns), abreast):
        grid = Table(box=box.SIMPLE_HEAD, expand=True, pad_edge=False, show_edge=False)
        for name, _ in columns[start : start + abreast]:
            grid.add_column(Text(printable(name)), ratio=1, overflow="fold")
        grid.add_row(*(text for _, text in columns[start : start + abreast]))
        console.print(grid, "")


def _verdict(row: Row, baseline: Row) -> str:
    if row["error"] or row is baseline or baseline["error"]:
        return "failed" if row["error"] else ""
    if row["embedding"]:
        return "another width" if row["cosine"] is None else f"cosine {row['cosine']:.5f}"
    return "the same" if row["first_difference"] is None else f"differs after {row['first_difference']} characters"


def _figures(rows: Sequence[Row]) -> str:
    lines = [
        [
            name,
            show_size(row["size"]),
            "" if row["kl"] is None else f"{row['kl']:.4f}",
            str(row["tokens"] or ""),
            str(row["tokens_per_second"] or ""),
            "" if row["error"] else f"{row['seconds']:.2f} s",
            _verdict(row, rows[0]),
        ]
        for name, row in zip(_names(rows), rows, strict=True)
    ]
    return table(["cell", ">size", ">KL", ">tokens", ">tokens/s", ">time", "against the first"], lines)


def run(arguments: Namespace) -> int:
    if len(arguments.artifacts) < 2:
        raise UsageError("there is nothing to compare it with.\nName two cells or more.")
    try:
        models = open_models(arguments.artifacts, arguments)
        for model in models:
            opening(model, arguments)
        text, sampling = prompt_from(arguments), sampling_from(arguments)
        rows = [_row(model, text, sampling, arguments) for model in models]
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    rows = [_against(rows[0], row) for row in rows]
    if arguments.json:
        print(json.dumps({"prompt": text, "sampling": asdict(sampling), "answers": rows}, indent=2))
    else:
        _print_answers(rows)
        print(_figures(rows))
    return int(any(row["error"] for row in rows))
