"""What is exported beside a cell's files: where they came from, how they were made, and the verdict."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from modelfarm import __version__
from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Cell, LocalFiles, Node, Step, ancestry
from modelfarm.runtimes.base import Runtime
from modelfarm.store.artifact import FORMAT
from modelfarm.store.records import File, Record

from .ledger import Ledger
from .setups import keep_own_setup, public_settings


def _record(ledger: Ledger, node: Node | None) -> Record:
    record = ledger.record(node) if node else None
    assert record, "only finished cells are exported"
    return record


def _listing(files: dict[str, File]) -> list[dict[str, Any]]:
    return [{"name": name, "size": file.size, "sha256": file.sha256} for name, file in files.items()]


def exported_files(cell: Cell, ledger: Ledger) -> dict[str, File]:
    return {cell.file_names.get(name, name): file for name, file in _record(ledger, cell.exported).files.items()}


def _verdict(cell: Cell, ledger: Ledger) -> dict[str, Any]:
    if not cell.checks:
        return {"status": "unverified", "metrics": {}, "notes": [], "checks": []}
    results = {step.label.rpartition(": ")[2]: _record(ledger, step).result for step in cell.checks}
    expected = {"notes", "checks"} if cell.not_run else {"notes", "checks", "metrics", "sample"}
    if not all(result.keys() >= expected for result in results.values()):
        raise FarmError("a check gave no verdict.\nIf the model has its own code, do not trust it.")
    notes = list(dict.fromkeys(note for result in results.values() for note in result["notes"]))
    checks = [{"step": step, **check} for step, result in results.items() for check in result["checks"]]
    if cell.not_run:
        return {"status": "built, not run", "metrics": {}, "notes": [*notes, cell.not_run], "checks": checks}
    last = list(results.values())[-1]
    for name, limit in cell.limits.items():
        bound, _, metric = name.partition("_")
        value = last["metrics"].get(metric)
        if value is not None and (value > limit if bound == "max" else value < limit):
            raise FarmError(f"its {metric} is {value:.4g}, past `{name}: {limit}`.\nUse more bits, or ease the limit.")
    return {
        "status": "verified",
        "metrics": last["metrics"],
        "limits": dict(cell.limits),
        "notes": notes,
        "sample": last["sample"],
        "checks": checks,
    }


def source_nodes(cell: Cell) -> dict[str, Node | None]:
    """By the keys under which the manifest lists their files."""
    adapters = [node.inputs["adapter"] for node in cell.nodes() if isinstance(node, Step) and "adapter" in node.inputs]
    return {"files": cell.source, **({"adapter_files": adapters[0]} if adapters else {})}


def _entry(cell: Cell, ledger: Ledger) -> dict[str, Any]:
    """A file of the user's is given by its name and checksum, and left out if no step read it."""
    options = cell.entry.get("target", {})
    files = {
        option: _listing({path.name: _record(ledger, node).files[name]})[0]
        for option, path in options.items()
        if isinstance(path, Path)
        for node in cell.nodes()
        if isinstance(node, LocalFiles)
        for name in node.paths
        if node.paths[name] == path
    }
    target = {option: value for option, value in options.items() if not isinstance(value, Path)}
    # Tuples become lists, or the manifest would never equal the one on disk.
    return {"model": {}, **cell.entry, "target": json.loads(json.dumps(target)), "files": files}


def manifest_of(cell: Cell, ledger: Ledger, runtime: Runtime) -> dict[str, Any]:
    """Raises if the cell is past a limit that the user set."""
    assert cell.artifact
    steps = {node: _record(ledger, node) for node in ancestry(cell.artifact, *cell.nodes()) if isinstance(node, Step)}
    listings = {key: _listing(_record(ledger, node).files) for key, node in source_nodes(cell).items()}
    toolchains = dict.fromkeys(step.toolchain for step in steps)
    return {
        "manifest_format": FORMAT,
        "modelfarm": __version__,
        "id": cell.id,
        "model": cell.model,
        "format": cell.format,
        "precision": cell.precision,
        "toolchain": cell.toolchain.name,
        "entry": _entry(cell, ledger),
        "source": {**cell.origin, **listings, "notes": list(cell.notes)},
        "files": _listing(exported_files(cell, ledger)),
        "artifact": steps[cell.artifact].result,
        "cache_per_token": cell.cache_per_token,
        "verdict": _verdict(cell, ledger),
        "steps": [
            {
                "label": step.label,
                "task": step.task.module,
                "toolchain": step.toolchain.name,
                "key": record.key,
                "params": dict(step.params),
                "inputs": {name: _record(ledger, node).content for name, node in step.inputs.items()},
                **record.provenance,
            }
            for step, record in steps.items()
        ],
        "toolchains": {
            toolchain.name: {
                **runtime.identity(toolchain),
                "settings": public_settings(toolchain),
                "recipe_text": runtime.recipe(toolchain),
            }
            for toolchain in toolchains
        },
        "own_setup": keep_own_setup(runtime, toolchains),
    }
