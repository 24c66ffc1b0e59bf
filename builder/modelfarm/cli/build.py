"""`modelfarm build` and `modelfarm convert`."""

from __future__ import annotations

import json
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from modelfarm.api.building import BuiltCell, build_matrix
from modelfarm.core.errors import FarmError, UsageError, explained
from modelfarm.core.units import show_seconds
from modelfarm.report.columns import COLUMNS

from .progress import showing_progress
from .table import grouped, table
from .wiring import matrix_from, options_from


def _closing_table(cells: Sequence[BuiltCell]) -> str:
    columns = {
        "cell": [cell.id for cell in cells],
        "status": [str(cell.status) for cell in cells],
        **{f">{column.title}": list(map(column.text, cells)) for column in COLUMNS},
        "verdict": [cell.verdict or "" for cell in cells],
        ">time": [show_seconds(cell.seconds) if cell.seconds else "" for cell in cells],
    }
    shown = {title: texts for title, texts in columns.items() if any(texts)}
    return table(list(shown), list(zip(*shown.values(), strict=True)))


def run(arguments: Namespace) -> int:
    started = time.monotonic()
    try:
        with showing_progress() as events:
            built = build_matrix(matrix_from(arguments), options_from(arguments, events))
    except (FarmError, OSError) as error:
        if arguments.json and not isinstance(error, UsageError):  # too early for any cell to be known
            print(json.dumps({"cells": [], "error": str(explained(error))}, indent=2))
        raise
    cells, readable = built.cells, sys.stderr if arguments.json else sys.stdout
    notes = grouped([(cell.id, note) for cell in cells for note in cell.notes], "Note:")
    print(f"\n{_closing_table(cells)}\n{notes}", end="", file=readable, flush=True)
    print(grouped([(cell.id, cell.error) for cell in cells if cell.error], "Not built:"), end="", file=sys.stderr)
    counts = ", ".join(f"{count} {status}" for status, count in Counter(cell.status for cell in cells).items())
    where = f" Files are in {built.out}" if any(cell.path for cell in cells) else ""
    print(f"\n{counts} in {show_seconds(time.monotonic() - started)}.{where}", file=readable)
    if built.report:
        print(f"Report: {built.report}", file=readable)
    if arguments.json:
        print(json.dumps(asdict(built), indent=2, default=str))
    return int(not built.ok)
