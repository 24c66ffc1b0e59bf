"""`modelfarm plan`."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from modelfarm.core.errors import FarmError, SkippedError
from modelfarm.core.graph import Cell, HubFiles, Step
from modelfarm.core.units import show_size
from modelfarm.driver.forecast import Forecast, forecast, refuse_what_cannot_fit
from modelfarm.driver.job import Job
from modelfarm.driver.ledger import Work

from .progress import showing_progress
from .table import grouped, table
from .wiring import planned


def _status(cell: Cell, ahead: Forecast) -> str:
    if cell in ahead.errors:
        return "skipped" if isinstance(ahead.errors[cell], SkippedError) else "refused"
    return "to build" if ahead.work[cell] else "cached"


def _step(job: Job, node: Work, runs: bool, is_stuck: bool) -> dict[str, Any]:
    step = node if isinstance(node, Step) else None
    return {
        "label": node.label,
        "cached": not runs and not is_stuck,
        "runs": runs,
        "reason": job.ledger.reason(node) if runs else "cannot run here" if is_stuck else None,
        "memory": node.needs.memory,
        "disk": node.needs.output + node.needs.scratch,
        "toolchain": step and step.toolchain.name,
        "gpus": str(step.gpus) if step and step.gpus else None,
        "commands": [list(command) for command in step.commands] if step else [],
    }


def _plan(job: Job, cells: Sequence[Cell]) -> dict[str, Any]:
    ahead, missing = forecast(cells, job.ledger), []
    nodes = {node: None for cell in ahead.work for node in cell.nodes() if isinstance(node, HubFiles | Step)}
    to_run, judged, verdicts = set(ahead.steps), cells, ahead
    if to_run:
        try:
            judged = refuse_what_cannot_fit(cells, job.ledger, job.budget.memory, job.store, job.out)
            verdicts = forecast(judged, job.ledger) if judged != cells else ahead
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
                "status": _status(cell, verdicts),
                "error": str(verdicts.errors[cell]) if cell in verdicts.errors else None,
            }
            for cell in judged
        ],
        "steps": [
            _step(job, node, node in to_run, is_stuck=node not in to_run and not job.ledger.record(node))
            for node in nodes
        ],
        "toolchains_to_install": missing,
        "peak_memory": ahead.memory,
        "peak_disk": ahead.disk,
    }


def _print(plan: dict[str, Any]) -> None:
    print(table(["cell", "status"], [[cell["id"], cell["status"]] for cell in plan["cells"]]))
    rows = [
        [step["label"], "", "", "", "cached"]
        if step["cached"]
        else [
            step["label"],
            *(show_size(step[part]) if step[part] else "" for part in ("memory", "disk")),
            step["gpus"] or "",
            step["reason"],
        ]
        for step in plan["steps"]
    ]
    print("\n" + table(["step", ">memory", ">disk", "GPUs", "why it would run"], rows))
    print(grouped([(cell["id"], cell["error"]) for cell in plan["cells"] if cell["error"]], "Cannot be built:"))
    if plan["toolchains_to_install"]:
        print(f"Toolchains to install first: {', '.join(plan['toolchains_to_install'])}.")
    count = sum(step["runs"] for step in plan["steps"])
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
