"""Which host runs which ready steps, and with how much of it. Pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from modelfarm.backends.nvidia import runs_on
from modelfarm.core.graph import Node, Step, Toolchain
from modelfarm.core.units import MIB, show_size
from modelfarm.driver.ledger import Work
from modelfarm.driver.scheduling import Batch, admit
from modelfarm.runtimes.base import Resources

from .offer import Offer

# Rough rates. They only choose between hosts, and decide whether a batch is worth splitting.
_TRANSFER_PER_SECOND = 100 * MIB
_WORK_PER_CORE_SECOND = 20 * MIB
_SECONDS_TO_START = 2


@dataclass(eq=False)
class Host:
    address: str
    offer: Offer
    files: set[str] = field(default_factory=set)  # the checksums in its store, as far as we know
    unable: dict[Toolchain | Node, str] = field(default_factory=dict)  # and why

    def budget_for(self, step: Step) -> Resources:
        whole = self.offer.budget
        gpus = tuple(gpu for gpu in whole.gpus if runs_on(step.toolchain, gpu)) if step.gpus else ()
        return Resources(whole.memory, whole.cpus, gpus)

    def lack(self, step: Step, runs_model_code: bool) -> str | None:
        """Why it can never run the step."""
        budget = self.budget_for(step)
        if step.gpus and not step.gpus.choose(budget.gpus):
            driver = f" with driver {version} or later" if (version := step.toolchain.row.get("driver")) else ""
            return f"lacks {step.gpus}{driver}"
        if step.needs.memory > budget.memory:
            return f"has {show_size(budget.memory)} of memory, not {show_size(step.needs.memory)}"
        if runs_model_code and not self.offer.may_run_model_code:
            return "does not allow a model's own code"
        return self.unable.get(step) or self.unable.get(step.toolchain)


@dataclass(frozen=True)
class Share(Resources):
    host: Host = field(kw_only=True)


@dataclass(frozen=True)
class Situation:
    able: Callable[[Step], Sequence[Host]]
    inputs: Callable[[Step], Mapping[str, int]]  # sizes by checksum
    hungry: Mapping[Work, int]
    rank: Callable[[Step], tuple[int, ...]]  # the lowest chooses first


def first_step(batch: Batch) -> Step:
    return cast(Step, batch.nodes[0])


class _Deal:
    def __init__(self, hosts: Sequence[Host], running: Mapping[Batch, Resources], situation: Situation) -> None:
        self._situation = situation
        self._running: dict[Host, dict[Batch, Resources]] = defaultdict(dict)
        for batch, share in running.items():
            if isinstance(share, Share):
                self._running[share.host][batch] = share
        self._cores = {h: h.offer.budget.cpus - sum(s.cpus for s in self._running[h].values()) for h in hosts}
        self.open = {host for host in hosts if self._cores[host] > 0}
        self.dealt: dict[Host, dict[Batch, Resources]] = defaultdict(dict)

    def at_hand(self, batch: Batch) -> int:
        """The most of its inputs that a host with room has."""
        inputs = self._situation.inputs(first_step(batch))
        return max((sum(inputs[sha] for sha in inputs if sha in host.files) for host in self.open), default=0)

    def missing(self, batch: Batch, host: Host) -> int:
        return sum(size for sha, size in self._situation.inputs(first_step(batch)).items() if sha not in host.files)

    def _seconds(self, batch: Batch, host: Host, cpus: int) -> float:
        work = (batch.needs.mapped + batch.needs.output) / _WORK_PER_CORE_SECOND / min(cpus, max(batch.needs.cpus, 1))
        return _SECONDS_TO_START + self.missing(batch, host) / _TRANSFER_PER_SECOND + work

    def _shares(self, host: Host, wanted: list[Batch]) -> dict[Batch, Resources] | None:
        """As on a single machine. None unless all can start."""
        budgets = [host.budget_for(first_step(batch)) for batch in wanted]
        budget = min((b for b in budgets if b.gpus), key=lambda b: len(b.gpus), default=budgets[0])
        shares = admit(wanted, self._running[host], budget, self._situation.hungry)
        return shares if len(shares) == len(wanted) else None

    def candidates(self, batch: Batch) -> list[Host]:
        able = self._situation.able(first_step(batch))
        if outgrown := max(self._situation.hungry.get(node, 0) for node in batch.nodes):
            least = min(outgrown, max((host.offer.budget.memory for host in able), default=0))
            able = [host for host in able if host.offer.budget.memory >= least]
        return [host for host in able if host in self.open]

    def give(self, batch: Batch) -> None:
        options = {
            host: shares
            for host in self.candidates(batch)
            if (shares := self._shares(host, [*self.dealt[host], batch]))
        }

        def cost(host: Host) -> tuple[float, bool, int]:
            takes_a_gpu_host = bool(host.offer.budget.gpus and not batch.gpus)
            seconds = self._seconds(batch, host, options[host][batch].cpus)
            return round(seconds, 3), takes_a_gpu_host, len(self._running[host]) + len(self.dealt[host])

        if options:
            host = min(options, key=cost)
            self.dealt[host] = options[host]
            if len(options[host]) >= self._cores[host]:
                self.open.remove(host)

    def split(self, batch: Batch, host: Host) -> None:
        """Each step, the largest first, goes where it would end soonest. Every further host must fetch the inputs."""
        idle = [other for other in self.candidates(batch) if not self._running[other] and not self.dealt[other]]
        cpus = {host: self.dealt[host][batch].cpus} | {other: other.offer.budget.cpus for other in idle}
        parts: dict[Host, tuple[Work, ...]] = dict.fromkeys(cpus, ())
        for node in sorted(batch.nodes, key=lambda node: -node.needs.output):
            parts[min(parts, key=lambda h: self._seconds(Batch((*parts[h], node)), h, cpus[h]))] += (node,)
        pieces = {h: Batch(tuple(n for n in batch.nodes if n in nodes)) for h, nodes in parts.items() if nodes}
        longest = max(self._seconds(piece, h, cpus[h]) for h, piece in pieces.items())
        shares = {h: self._shares(h, [piece]) for h, piece in pieces.items() if h is not host}
        if longest + _SECONDS_TO_START < self._seconds(batch, host, cpus[host]) and all(shares.values()):
            own = self.dealt[host].pop(batch)
            self.dealt[host] |= {pieces[host]: own} if host in pieces else {}
            self.dealt.update({h: share for h, share in shares.items() if share})


def place(
    ready: Sequence[Batch], hosts: Sequence[Host], running: Mapping[Batch, Resources], situation: Situation
) -> dict[Batch, Share]:
    deal, ranked = _Deal(hosts, running, situation), defaultdict(list)
    for batch in ready:
        ranked[situation.rank(first_step(batch))].append(batch)
    for rank in sorted(ranked):
        for batch in sorted(ranked[rank], key=deal.at_hand, reverse=True) if deal.open else ():
            if deal.open:
                deal.give(batch)
    for host, batch in [(host, batch) for host, dealt in deal.dealt.items() for batch in dealt if batch.nodes[1:]]:
        deal.split(batch, host)
    return {
        batch: Share(share.memory, share.cpus, share.gpus, host=host)
        for host, dealt in deal.dealt.items()
        for batch, share in dealt.items()
    }
