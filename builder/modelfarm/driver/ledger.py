"""What the store already has of a graph, and so what is left to run, and why."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Cell, HubFiles, LocalFiles, Node, Step
from modelfarm.core.keys import digest_of
from modelfarm.runtimes.base import Runtime
from modelfarm.store.records import Record
from modelfarm.store.store import Store
from modelfarm.toolchains.task_code import task_code

KEY_VERSION = 1
Work = HubFiles | Step
_CHANGES = {"code": "its task's code", "toolchain": "its toolchain", "params": "its parameters"}


class Ledger:
    def __init__(self, store: Store, runtime: Runtime) -> None:
        self._store, self._runtime = store, runtime
        self._records: dict[Node, Record | None] = {}
        self._held: dict[Node, bool] = {}
        self.built: dict[Node, Record] = {}
        self.failures: dict[Node, str] = {}

    def ingredients(self, node: Work) -> dict[str, Any] | None:
        """All that decides a node's output, or None while an input is still unknown."""
        if isinstance(node, HubFiles):
            return {"repo": node.repo, "commit": node.commit, "files": sorted(node.files)}
        inputs = {name: self.record(source) for name, source in node.inputs.items()}
        if None in inputs.values():
            return None
        return {
            "task": node.task.module,
            "code": task_code(node.task.module).digest,
            "toolchain": [self._runtime.identity(node.toolchain), node.toolchain.row.get("env")],
            "params": dict(node.params),
            "inputs": {name: record.content for name, record in inputs.items() if record},
        }

    def key(self, node: Work) -> str | None:
        ingredients = self.ingredients(node)
        return digest_of([KEY_VERSION, ingredients]) if ingredients else None

    def record(self, node: Node) -> Record | None:
        if node not in self._records:
            if isinstance(node, LocalFiles):
                self._records[node] = self._hashed(node)
            else:
                key = self.key(node)
                self._records[node] = self.built.get(node) or (self._store.record(key) if key else None)
        return self._records[node]

    def _hashed(self, node: LocalFiles) -> Record | None:
        try:
            with ThreadPoolExecutor() as pool:
                return Record(
                    "", dict(zip(node.paths, pool.map(self._store.refer_to, node.paths.values()), strict=True))
                )
        except (FarmError, OSError) as error:
            self.failures[node] = f"{node.label}: {error}"
            return None

    def holds(self, node: Work) -> bool:
        if node not in self._held:
            record = self.record(node)
            self._held[node] = bool(record and self._store.holds(record))
        return self._held[node]

    def note_built(self, node: Work, record: Record) -> None:
        self._store.note(self.ingredients(node), "last built", node.label)
        earlier, self.built[node], self._held[node] = self.record(node), record, True
        # Look-ups that waited for this node, or rested on another result of it, are made again.
        changed = bool(earlier and earlier.content != record.content)
        for known, found in list(self._records.items()):
            if known is node or (isinstance(known, Step) and known not in self.built and (changed or not found)):
                del self._records[known]
                if known is not node:
                    self._held.pop(known, None)

    def note_discarded(self, node: Work) -> None:
        self._held[node] = False

    def remaining(self, cell: Cell) -> list[Work]:
        """What must still run for the cell, each after what it needs. Raises the first failure that it meets."""
        if cell.error or not cell.artifact:
            raise FarmError(cell.error)
        work: dict[Work, None] = {}

        def demand(node: Node, files: bool) -> None:
            if self.record(node) and (isinstance(node, LocalFiles) or not files or self.holds(node)):
                return
            if node in self.failures or isinstance(node, LocalFiles):
                raise FarmError(self.failures[node])
            if node not in work:
                if isinstance(node, Step):
                    # Until its inputs are known, it may yet turn out to be cached, and need none of their files.
                    certain = all(map(self.record, node.inputs.values()))
                    for parent in node.inputs.values():
                        demand(parent, files=certain)
                    for gate in node.after:
                        demand(gate, files=False)
                work[node] = None

        for check in cell.checks:
            demand(check, files=False)
        demand(cell.artifact, files=True)
        return list(work)

    def reason(self, node: Work) -> str:
        """Why a remaining node would run."""
        if self.record(node):
            return "its files were removed or edited"
        if isinstance(node, HubFiles):
            return f"commit {node.commit[:8]} is not downloaded"
        now, last = self.ingredients(node), self._store.recall("last built", node.label)
        if last is None:
            return "never built"
        if now is None:
            return (
                f"may change with input {', '.join(n for n, parent in node.inputs.items() if not self.record(parent))}"
            )
        changed = [words for part, words in _CHANGES.items() if now[part] != last[part]]
        changed += sorted({f"input {name}" for name, _ in now["inputs"].items() ^ last["inputs"].items()})
        return f"{', '.join(changed)} changed" if changed else "its record was removed"
