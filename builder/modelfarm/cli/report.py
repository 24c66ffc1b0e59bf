"""`modelfarm report`."""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path

from modelfarm.core.errors import UsageError
from modelfarm.core.units import show_size
from modelfarm.report.history import History
from modelfarm.report.pages import Report
from modelfarm.report.rows import ModelRows
from modelfarm.report.writing import HTML, MARKDOWN, write_page

from .progress import harmless


def _advice(model: ModelRows, memory: int) -> str:
    if best := model.best_within(memory):
        return "take " + ", or ".join(f"{point.row.name} (about {show_size(point.row.memory)})" for point in best)
    if not model.points:
        return "no cell of it has been measured against the original"
    smallest = model.points[0].row
    return f"none fits; {smallest.name} needs about {show_size(smallest.memory)}"


def run(arguments: Namespace) -> int:
    out = Path(os.path.expanduser(arguments.folder or arguments.out)).resolve()
    report = Report.of(out, History.read(out) if out.is_dir() else History())
    if not report.models:
        why = f": {report.unread[0]}" if report.unread else "."
        raise UsageError(harmless(f"{out} holds no cells{why}\nName the --out folder of a build."))
    if arguments.memory:
        for model in report.models:
            print(harmless(f"{model.name}: {_advice(model, arguments.memory)}."))
    named = arguments.html or arguments.markdown or arguments.memory
    for given, usual, render in ((arguments.html, HTML, report.html), (arguments.markdown, MARKDOWN, report.markdown)):
        if given == "-":
            print(render(), end="")
        elif given or not named:
            write_page(path := Path(os.path.expanduser(given)) if given else out / usual, render())
            if "-" not in (arguments.html, arguments.markdown):
                print(harmless(str(path)))
    return 0
