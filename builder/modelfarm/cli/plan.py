"""`modelfarm plan`."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Cell, LocalFiles, Step, ancestry
from modelfarm.core.units import show_size
from modelfarm.driver.forecast import forecast, refuse_what_cannot_fit
from modelfarm.driver.job import Job

from .progress import showing_progress
from .table import grouped, table
from .wiring import planned


def _plan(job: Job, cells: Sequence[Cell]) -> dict[str, Any]:
    ahead, missing = forecast(cells, job.ledger), []
    nodes = ancestry(*(step for cell in ahead.work for step in (*cell.checks, cell.artifact) if step))
    to_run = set(ahead.steps)
    judged = [replace(cell, error=ahead.errors.get(cell)) for cell in cells]
    if to_run:
        try:
            judged = refuse_what_cannot_fit(judged, job.ledger, job.budget.memory, job.store, job.out)
            toolchains = dict.fromkeys(node.toolchain for node in ahead.steps if isinstance(node, Step))
            missing = [toolchain.name for toolchain in toolchains if not job.runtime.installed(toolchain)]
        except FarmError as error:
            job.events.noticed(f"Not checked against this machine: {error}")
    return {
        "cells": [
            {
                "id": cell.id,
                "format": cell.format,
                "precision": cell.precision,
                "toolchain": cell.toolchain.name,
                "status": ("skipped" if cell.skipped else "refused")
                if verdict.error
                else "to build"
                if ahead.work.get(cell, True)
                else "cached",
                "error": verdict.error,
            }
            for cell, verdict in zip(cells, judged, strict=True)
        ],
        "steps": [
            {
                "label": node.label,
                "cached": node not in to_run,
                "reason": job.ledger.reason(node) if node in to_run else None,
                "memory": node.needs.memory,
                "disk": node.needs.output + node.needs.scratch,
            }
            for node in nodes
            if not isinstance(node, LocalFiles)
        ],
        "toolchains_to_install": missing,
        "peak_memory": ahead.memory,
        "peak_disk": ahead.disk,
    }


def _print(plan: dict[str, Any]) -> None:
    print(table(["cell", "status"], [[cell["id"], cell["status"]] for cell in plan["cells"]]))
    rows = [
        [step["label"], "", "", "cached"]
        if step["cached"]
        else [
            step["label"],
            *(show_size(step[part]) if step[part] else "" for part in ("memory", "disk")),
            step["reason"],
        ]
        for step in plan["steps"]
    ]
    print("\n" + table(["step", ">memory", ">disk", "why it would run"], rows))
    print(grouped([(cell["id"], cell["error"]) for cell in plan["cells"] if cell["error"]], "Cannot be built:"))
    if plan["toolchains_to_install"]:
        print(f"Toolchains to install first: {', '.join(plan['toolchains_to_install'])}.")
    count = sum(not step["cached"] for step in plan["steps"])
    peaks = f", in about {show_size(plan['peak_memory'])} of memory and {show_size(plan['peak_disk'])} of disk"
    print(f"{count} of {len(rows)} steps would run{peaks if count else ''}.")


def run(arguments: Namespace) -> int:
    with showing_progress() as events:
        plan = _plan(*planned(arguments, events))
    if arguments.json:
        print(json.dumps(plan, indent=2))
    else:
        _print(plan)
    return int(any(cell["error"] for cell in plan["cells"]))
