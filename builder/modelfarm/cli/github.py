"""`modelfarm plan --github-matrix`: the cells that are left to build, as jobs of GitHub Actions."""

from __future__ import annotations

import glob
import json
import shlex
import sys
from argparse import Namespace
from collections import defaultdict

from modelfarm.api.setup import planned
from modelfarm.core.errors import SkippedError, UsageError
from modelfarm.core.graph import Cell, Step
from modelfarm.driver.forecast import forecast

from .progress import showing_progress
from .table import grouped
from .wiring import options_from

_MOST_JOBS = 256  # GitHub's limit


def _gpu(cell: Cell) -> str:
    needs = [node.gpus for node in cell.nodes() if isinstance(node, Step) and node.gpus]
    return next((f"sm{need.architecture}" for need in needs if need.architecture), "any" if needs else "")


def print_matrix(arguments: Namespace) -> int:
    """One job for a model and kind of GPU, since its cells share steps. What only this machine cannot build is in."""
    with showing_progress() as events:
        job, cells = planned(arguments.matrix, options_from(arguments, events), save_lock=False)
    ahead, jobs = forecast(cells, job.ledger), defaultdict(list)
    faults = {cell: str(error) for cell, error in ahead.errors.items() if not isinstance(error, SkippedError)}
    for cell in cells:
        if cell not in faults and (cell in ahead.errors or ahead.work[cell]):
            jobs[cell.model, _gpu(cell)].append(cell.id)
    if len(jobs) > _MOST_JOBS:
        raise UsageError(f"that would be {len(jobs)} jobs, and GitHub takes {_MOST_JOBS}.\nPlan fewer with --only.")
    include = [
        {"model": model, "gpu": gpu, "cells": ids, "only": shlex.join(f"--only={glob.escape(id)}" for id in ids)}
        for (model, gpu), ids in jobs.items()
    ]
    print(json.dumps({"include": include}))
    print(grouped([(cell.id, error) for cell, error in faults.items()], "Cannot be built:"), end="", file=sys.stderr)
    return int(bool(faults))
