"""What the store already has of a graph, and so what is left to run, and why."""

from __future__ import annotations

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from modelfarm.core.errors import FarmError, SkippedError
from modelfarm.core.graph import Cell, HubFiles, LocalFiles, Node, Step, View, parents
from modelfarm.core.keys import digest_of
from modelfarm.runtimes.base import Runtime
from modelfarm.store.records import File, Record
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
        # What rests on each node, so that the end of one step among thousands has only that looked up again.
        self._readers: dict[Node, set[Node]] = defaultdict(set)
        self._same_key: dict[str | None, set[Node]] = defaultdict(set)
        self._watchers: dict[Node, set[Cell]] = defaultdict(set)
        self._outlooks: dict[Cell, tuple[list[Work], str | None]] = {}
        self._failures_seen = 0

    def ingredients(self, node: Work) -> dict[str, Any] | None:
        """All that decides a node's output, or None while an input is still unknown."""
        if isinstance(node, HubFiles):
            return {"repo": node.repo, "commit": node.commit, "files": sorted(node.files)}
        inputs = {name: self.record(source) for name, source in node.inputs.items()}
        if None in inputs.values() or self._runtime.obstacle(node.toolchain):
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
            for parent in parents(node):
                self._readers[parent].add(node)
            if isinstance(node, LocalFiles):
                self._records[node] = self._hashed(node)
            elif isinstance(node, View):
                self._records[node] = self._composed(node)
            else:
                self._same_key[key := self.key(node)].add(node)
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

    def _composed(self, view: View) -> Record | None:
        files: dict[str, File] = {}
        for layer in view.layers:
            if not (record := self.record(layer.node)):
                return None
            files |= {name: file for name, file in record.files.items() if layer.shows(name)}
        return Record("", files | {name: self._store.keep(content) for name, content in view.texts.items()})

    def holds(self, node: Work) -> bool:
        if node not in self._held:
            record = self.record(node)
            self._held[node] = bool(record and self._store.offers(record))
        return self._held[node]

    def note_built(self, node: Work, record: Record) -> None:
        with suppress(OSError):  # it only explains
            self._store.note(self.ingredients(node), "last built", node.label)
        earlier, self.built[node], self._held[node] = self.record(node), record, True
        # Look-ups that waited for this node, or rested on another result of it, are made again.
        changed = bool(earlier and earlier.content != record.content)
        self._forget(node, changed)
        for twin in self._same_key[record.key]:
            self._doubt(twin, changed)

    def _forget(self, node: Node, changed: bool) -> None:
        del self._records[node]
        self._drop_outlooks(node)
        for reader in self._readers[node]:
            self._doubt(reader, changed)

    def _doubt(self, node: Node, changed: bool) -> None:
        if node in self._records and node not in self.built and (changed or not self._records[node]):
            self._held.pop(node, None)
            self._forget(node, changed)

    def _drop_outlooks(self, node: Node) -> None:
        for cell in self._watchers.pop(node, ()):
            self._outlooks.pop(cell, None)

    def note_discarded(self, node: Work) -> None:
        self._held[node] = False
        self._drop_outlooks(node)

    def outlook(self, cell: Cell) -> tuple[list[Work], str | None]:
        """What can still run for the cell, each after what it needs, and why the rest cannot on this machine.

        Raises the first failure that it meets.
        """
        if self._failures_seen != len(self.failures):
            self._outlooks, self._failures_seen = {}, len(self.failures)
        if cell not in self._outlooks:
            self._outlooks[cell] = self._outlook(cell)
        return self._outlooks[cell]

    def _outlook(self, cell: Cell) -> tuple[list[Work], str | None]:
        if cell.error or not cell.exported:
            raise (SkippedError if cell.skipped else FarmError)(cell.error)
        work: dict[Work, None] = {}
        stuck: dict[Node, str] = {}

        def demand(node: Node, files: bool) -> None:
            self._watchers[node].add(cell)
            if isinstance(node, View):
                for parent in parents(node):
                    demand(parent, files)
            elif self.record(node) and (isinstance(node, LocalFiles) or not files or self.holds(node)):
                return
            elif node in self.failures or isinstance(node, LocalFiles):
                raise FarmError(self.failures[node])
            elif node in work or node in stuck:
                return
            gates = node.after if isinstance(node, Step) else ()
            if isinstance(node, Step):
                # Until its inputs are known, it may yet turn out to be cached, and need none of their files.
                certain = all(map(self.record, node.inputs.values()))
                for parent in node.inputs.values():
                    demand(parent, files=certain and node.toolchain not in cell.blocked)
                for gate in gates:
                    demand(gate, files=False)
                if node.toolchain in cell.blocked:
                    stuck[node] = cell.blocked[node.toolchain]
            if reason := next((stuck[earlier] for earlier in (*parents(node), *gates) if earlier in stuck), None):
                stuck[node] = reason
            if node not in stuck and not isinstance(node, View):
                work[node] = None

        for check in cell.checks:
            demand(check, files=False)
        demand(cell.exported, files=True)
        return list(work), next(iter(stuck.values()), None)

    def reason(self, node: Work) -> str:
        """Why a remaining node would run."""
        if self.record(node):
            return "its files were removed or edited"
        if isinstance(node, HubFiles):
            return f"commit {node.commit[:8]} is not downloaded"
        now, last = self.ingredients(node), self._store.recall("last built", node.label)
        if not isinstance(last, dict):
            return "never built"
        if now is None:
            return (
                f"may change with input {', '.join(n for n, parent in node.inputs.items() if not self.record(parent))}"
            )
        changed = [words for part, words in _CHANGES.items() if now[part] != last[part]]
        changed += sorted({f"input {name}" for name, _ in now["inputs"].items() ^ last["inputs"].items()})
        return f"{', '.join(changed)} changed" if changed else "its record was removed"
