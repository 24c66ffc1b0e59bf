"""`modelfarm build` and `modelfarm convert`."""

from __future__ import annotations

import json
import sys
import time
from argparse import Namespace
from collections import Counter
from typing import Any

from modelfarm.core.errors import FarmError, UsageError, explained
from modelfarm.core.units import show_seconds, show_size
from modelfarm.driver.build import CellResult, build

from .progress import showing_progress
from .table import grouped, table
from .wiring import planned


def _notes(result: CellResult) -> list[str]:
    return [
        note for part in ("source", "artifact", "verdict") for note in result.manifest.get(part, {}).get("notes", ())
    ]


def _as_json(result: CellResult) -> dict[str, Any]:
    cell, manifest, files = result.cell, result.manifest, result.manifest.get("files", [])
    return {
        "id": cell.id,
        "format": cell.format,
        "precision": cell.precision,
        "status": result.status,
        "path": result.folder and str(result.folder),
        "files": [str(result.folder / file["name"]) for file in files] if result.folder else [],
        "error": result.error,
        "toolchain": cell.toolchain.name,
        "size": sum(file["size"] for file in files) or None,
        "bits_per_weight": manifest.get("artifact", {}).get("bits_per_weight"),
        "verdict": manifest.get("verdict", {}).get("status"),
        "metrics": manifest.get("verdict", {}).get("metrics", {}),
        "notes": _notes(result),
        "seconds": round(result.seconds, 2),
    }


def _row(cell: dict[str, Any]) -> list[str]:
    metrics = cell["metrics"]
    return [
        cell["id"],
        cell["status"],
        show_size(cell["size"]) if cell["size"] else "",
        f"{cell['bits_per_weight']:.2f}" if cell["bits_per_weight"] else "",
        f"{metrics['kl']:.4f}" if "kl" in metrics else "",
        f"{metrics['top1']:.1%}" if "top1" in metrics else "",
        (cell["verdict"] or "") + (f", cosine {metrics['cosine']:.4f}" if "cosine" in metrics else ""),
        show_seconds(cell["seconds"]) if cell["seconds"] else "",
    ]


def run(arguments: Namespace) -> int:
    started = time.monotonic()
    try:
        with showing_progress() as events:
            job, cells = planned(arguments, events)
            results = build(job, cells)
    except (FarmError, OSError) as error:
        if arguments.json and not isinstance(error, UsageError):  # too early for any cell to be known
            print(json.dumps({"cells": [], "error": str(explained(error))}, indent=2))
        raise
    reported = [_as_json(result) for result in results]
    readable = sys.stderr if arguments.json else sys.stdout
    heading = ["cell", "status", ">size", ">bits", ">KL", ">top-1", "verdict", ">time"]
    print("\n" + table(heading, [_row(cell) for cell in reported]), file=readable)
    print(
        grouped([(r.cell.id, note) for r in results for note in _notes(r)], "Note:"),
        end="",
        file=readable,
        flush=True,
    )
    print(grouped([(r.cell.id, r.error) for r in results if r.error], "Not built:"), end="", file=sys.stderr)
    counts = ", ".join(f"{count} {status}" for status, count in Counter(r.status for r in results).items())
    where = f" Files are in {job.out}" if any(result.folder for result in results) else ""
    print(f"\n{counts} in {show_seconds(time.monotonic() - started)}.{where}", file=readable)
    if arguments.json:
        print(json.dumps({"cells": reported}, indent=2))
    return int(any(result.error for result in results))
