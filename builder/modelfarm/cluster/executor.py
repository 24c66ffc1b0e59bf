"""Steps on the cluster's workers. Downloads from the Hub stay on this machine, and so does its token."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Cell, Node, Step, View, parents
from modelfarm.driver.executor import TryAgainError
from modelfarm.driver.forecast import forecast
from modelfarm.driver.job import Job
from modelfarm.driver.ledger import Work
from modelfarm.driver.scheduling import Batch, admit, batches
from modelfarm.driver.worker import Assignment, Results
from modelfarm.runtimes.base import Resources, Session
from modelfarm.store.records import Record

from .orders import HostError, LostError, order_for
from .placement import Host, Share, Situation, first_step, place
from .runtime import SECONDS_FOR_WORKERS, ClusterRuntime
from .shared import DamagedError
from .sharing import SharingExecutor, input_files, store_of

# A step that takes its host down each time must not go through the whole farm.
_MOST_LOSSES = 4


class ClusterExecutor(SharingExecutor):
    seconds_between_looks = 0.5

    def __init__(self, cluster: ClusterRuntime) -> None:
        self._cluster = cluster
        self._with_model_code: set[Node] = set()
        self._depths: dict[Node, int] = {}
        self._inputs: dict[Step, dict[str, int]] = {}
        self._able: dict[Step, list[Host]] = {}
        self._able_among: object = None
        self._losses: Counter[Work] = Counter()
        self._homeless_since: dict[Step, float] = {}

    def _lack(self, step: Step, host: Host) -> str | None:
        return host.lack(step, step in self._with_model_code)

    def _hosts_for(self, step: Step) -> list[Host]:
        if step not in self._able:
            self._able[step] = [host for host in self._cluster.hosts if not self._lack(step, host)]
        return self._able[step]

    def _nowhere(self, step: Step) -> str:
        names = defaultdict(list)
        for host in self._cluster.ever_seen:
            names[self._lack(step, host) or "was lost"].append(host.offer.name)
        reasons = "; ".join(f"{', '.join(dict.fromkeys(hosts))} {lack}" for lack, hosts in names.items()).rstrip(".")
        return f"{step.label}: no worker can run it: {reasons}.\nAdd a worker that can, and build again."

    def vetted(self, job: Job, cells: list[Cell]) -> list[Cell]:
        own = (node for cell in cells if cell.has_own_code for node in cell.nodes())
        self._with_model_code |= {node for node in own if isinstance(node, Step) and not node.task.trusted}
        errors = {
            cell: self._nowhere(node)
            for cell, nodes in forecast(cells, job.ledger).work.items()
            for node in reversed(nodes)
            if isinstance(node, Step) and not self._hosts_for(node)
        }
        return [replace(cell, error=errors[cell], skipped=True) if cell in errors else cell for cell in cells]

    def _depth(self, node: Node) -> int:
        if node not in self._depths:
            earlier = [*parents(node), *(node.after if isinstance(node, Step) else ())]
            self._depths[node] = max(map(self._depth, earlier), default=0) + (not isinstance(node, View))
        return self._depths[node]

    def _fail_if_homeless(self, job: Job, step: Step) -> None:
        """A worker that could run it is given time to come back."""
        if self._hosts_for(step):
            self._homeless_since.pop(step, None)
            return
        waited = time.monotonic() - self._homeless_since.setdefault(step, time.monotonic())
        if waited > SECONDS_FOR_WORKERS or all(self._lack(step, host) for host in self._cluster.ever_seen):
            job.ledger.failures[step] = self._nowhere(step)
        else:
            job.events.noticed(f"Waiting up to {SECONDS_FOR_WORKERS} s for a lost worker to come back.")

    def admit(
        self, job: Job, ready: Sequence[Work], running: dict[Batch, Resources], hungry: Mapping[Work, int]
    ) -> Mapping[Batch, Resources]:
        hosts, steps = self._cluster.hosts, [node for node in ready if isinstance(node, Step)]
        if (among := (hosts, [len(host.unable) for host in hosts])) != self._able_among:
            self._able, self._able_among = {}, among
        for step in steps:
            self._fail_if_homeless(job, step)

        def inputs(step: Step) -> dict[str, int]:
            if step not in self._inputs:
                records = filter(None, map(job.ledger.record, step.inputs.values()))
                self._inputs[step] = {file.sha256: file.size for record in records for file in record.files.values()}
            return self._inputs[step]

        def rank(step: Step) -> tuple[int, int]:
            """Those that few hosts can run first. Then early ones, so that the build does not end on one long chain."""
            return len(self._hosts_for(step)), self._depth(step)

        placed = place(batches(steps), hosts, running, Situation(self._hosts_for, inputs, hungry, rank))
        downloads = batches([node for node in ready if not isinstance(node, Step)])
        return {**admit(downloads, running, Resources(0, 0)), **placed}

    def uses_this_disk(self, batch: Batch) -> bool:
        return batch.kind == "download"

    def most_memory(self, job: Job, batch: Batch) -> int:
        return max((host.offer.budget.memory for host in self._hosts_for(first_step(batch))), default=0)

    def perform(self, job: Job, assignment: Assignment, session: Session) -> Results:
        if not isinstance(share := assignment.resources, Share):
            return super().perform(job, assignment, session)
        store, batch, host = store_of(job), assignment.batch, share.host
        order = order_for(assignment, self._cluster, batch.nodes[0] in self._with_model_code)
        session.log(batch.label).write_bytes(b"")
        store.send(inputs := input_files(assignment))
        try:
            results = dict(zip(assignment.keys, self._cluster.send(host, order, session), strict=True))
        except HostError as error:
            raise TryAgainError(f"{host.offer.name} cannot run it: {error}") from None
        except LostError as error:
            self._losses.update(batch.nodes)
            if self._losses[batch.nodes[0]] < _MOST_LOSSES:
                raise TryAgainError(f"{error}, so it runs again.") from None
            raise FarmError(f"it lost its worker {_MOST_LOSSES} times.\nCheck those hosts, and build again.") from None
        except DamagedError:
            store.met_damage = True
            raise
        records = [result for result in results.values() if isinstance(result, Record)]
        for record in records:
            store.note_shared(record)
        host.files.update(file.sha256 for file in (*inputs, *(f for r in records for f in r.files.values())))
        return results
