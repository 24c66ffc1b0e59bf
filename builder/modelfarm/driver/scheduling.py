"""Which ready steps start now, and with how much of the host. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from modelfarm.core.gpus import GpuNeed
from modelfarm.core.graph import Needs, Step
from modelfarm.core.units import MIB
from modelfarm.runtimes.base import Resources

from .ledger import Work

_MEMORY_PER_BATCHED_STEP = 8 * MIB
_LARGEST_BATCH = 16


@dataclass(frozen=True)
class Batch:
    """Steps that run as one task. Most batches hold one."""

    nodes: tuple[Work, ...]

    @cached_property
    def label(self) -> str:
        """`model: write Q8_0, Q4_K_M`: the words that the steps share stand once."""
        first, *others = (node.label for node in self.nodes)
        shared = first.rpartition(": ")[0] + ": " + first.rpartition(": ")[2].split()[0] + " "
        return ", ".join([first, *(label.removeprefix(shared) for label in others)])

    @cached_property
    def needs(self) -> Needs:
        each = [node.needs for node in self.nodes]
        return Needs(
            memory=max(needs.memory for needs in each) + _MEMORY_PER_BATCHED_STEP * (len(each) - 1),
            mapped=max(needs.mapped for needs in each),
            output=sum(needs.output for needs in each),
            scratch=max(needs.scratch for needs in each),
            cpus=max(needs.cpus for needs in each),
        )

    @property
    def disk(self) -> int:
        return self.needs.output + self.needs.scratch

    @property
    def gpus(self) -> GpuNeed | None:
        return self.nodes[0].gpus if isinstance(self.nodes[0], Step) else None

    @property
    def kind(self) -> object:
        return self.nodes[0].task if isinstance(self.nodes[0], Step) else "download"


def batches(ready: Sequence[Work]) -> list[Batch]:
    groups: dict[object, list[Work]] = {}
    for node in ready:
        batched = isinstance(node, Step) and node.task.batched
        shared = (node.task, node.toolchain, *node.inputs.items()) if isinstance(node, Step) and batched else node
        groups.setdefault(shared, []).append(node)
    return [
        Batch(tuple(nodes[start : start + _LARGEST_BATCH]))
        for nodes in groups.values()
        for start in range(0, len(nodes), _LARGEST_BATCH)
    ]


def admit(
    ready: Sequence[Batch], running: dict[Batch, Resources], budget: Resources, hungry: Mapping[Work, int] = {}
) -> dict[Batch, Resources]:
    """Steps of one kind take about equally long, so they divide the cores. A lone step gets all that it can use.

    Each also gets memory to keep its files cached where the budget has it, since a mapped model that does not fit
    is read from disk again for every batch of tokens. A `hungry` step, which has outgrown a share, has its least.
    """
    admitted: dict[Batch, Resources] = {}
    alike = Counter(batch.kind for batch in (*ready, *running))
    # The largest first, so that the build does not end on one long step and idle cores.
    for batch in sorted(ready, key=lambda batch: -batch.needs.mapped):
        taken = {**running, **admitted}
        if batch.kind == "download":
            if all(other.kind != "download" for other in taken):
                admitted[batch] = Resources(0, 0)
            continue
        free_memory = budget.memory - sum(share.memory for share in taken.values())
        free_cpus = budget.cpus - sum(share.cpus for share in taken.values())
        if not free_cpus:
            continue
        wanted = max(2 * batch.needs.memory + batch.needs.mapped, *(hungry.get(node, 0) for node in batch.nodes))
        comfortable = min(budget.memory, wanted)
        side_by_side = max(1, min(alike[batch.kind], budget.memory // max(comfortable, 1)))
        cpus = max(1, min(batch.needs.cpus, budget.cpus // side_by_side))
        busy = {gpu for share in taken.values() for gpu in share.gpus}
        gpus = batch.gpus.choose(gpu for gpu in budget.gpus if gpu not in busy) if batch.gpus else ()
        if cpus <= free_cpus and comfortable <= free_memory and (gpus or not batch.gpus):
            fair_share = budget.memory * cpus // budget.cpus
            admitted[batch] = Resources(min(free_memory, max(comfortable, fair_share)), cpus, gpus)
    return admitted
