"""`modelfarm plan`."""

from __future__ import annotations

import json
from argparse import Namespace
from dataclasses import asdict

from modelfarm.api.planning import Plan, PlannedStep, plan_matrix
from modelfarm.core.units import show_size

from .progress import showing_progress
from .table import grouped, table
from .wiring import matrix_from, options_from


def _row(step: PlannedStep) -> list[str]:
    if step.cached:
        return [step.label, "", "", "", "cached"]
    sizes = (show_size(size) if size else "" for size in (step.memory, step.disk))
    return [step.label, *sizes, step.gpus or "", step.reason or ""]


def _print(plan: Plan) -> None:
    print(table(["cell", "status"], [[cell.id, cell.status] for cell in plan.cells]))
    print("\n" + table(["step", ">memory", ">disk", "GPUs", "why it would run"], list(map(_row, plan.steps))))
    print(grouped([(cell.id, cell.error) for cell in plan.cells if cell.error], "Cannot be built:"))
    if plan.toolchains_to_install:
        print(f"Toolchains to install first: {', '.join(plan.toolchains_to_install)}.")
    count = sum(step.runs for step in plan.steps)
    peaks = f", in about {show_size(plan.peak_memory)} of memory and {show_size(plan.peak_disk)} of disk"
    print(f"{count} of {len(plan.steps)} steps would run{peaks if count else ''}.")


def run(arguments: Namespace) -> int:
    if arguments.github_matrix:
        from .github import print_matrix

        return print_matrix(arguments)
    with showing_progress() as events:
        plan = plan_matrix(matrix_from(arguments), options_from(arguments, events))
    if arguments.json:
        print(json.dumps(asdict(plan), indent=2))
    else:
        _print(plan)
    return int(not plan.ok)
