"""The cluster as planning sees it: one runtime and platform, with all its workers' GPUs."""

from __future__ import annotations

import pickle
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from modelfarm.core.errors import MAKE_ROOM, FarmError
from modelfarm.core.events import Events
from modelfarm.core.gpus import Gpu
from modelfarm.core.graph import Toolchain
from modelfarm.runtimes.base import Exit, Launch, Resources, Runtime, Session
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.runtimes.native.runtime import NativeRuntime
from modelfarm.store.records import Record
from modelfarm.store.runs import Run
from modelfarm.toolchains.table import shipped_toolchains

from .agent import has_toolchain, run_order
from .images import may_travel
from .link import Link
from .offer import dask_resources
from .orders import HostError, LostError, Order
from .placement import Host

_SECONDS_FOR_A_FIRST_WORKER = 5
_BUILDERS_TRIED = 2
SECONDS_FOR_WORKERS = 300


def platform_of(runtime: Runtime) -> str:
    return runtime.identity(shipped_toolchains()["reference"])["platform"]


def _wait_for_workers(link: Link, runtime: str | None, count: int | None) -> list[Host]:
    deadline = time.monotonic() + (SECONDS_FOR_WORKERS if count else _SECONDS_FOR_A_FIRST_WORKER)
    while len(hosts := [host for host in link.hosts if runtime in (None, host.offer.runtime)]) < (count or 1):
        if time.monotonic() > deadline or (not count and (link.refused or link.hosts)):
            kind = f" in the {runtime} runtime" if runtime else ""
            raise FarmError(
                f"{link.scheduler} has {len(hosts) or 'no'} workers{kind} that this build can use.\n"
                f"Start `modelfarm worker {link.scheduler}` on each host; --wait-for-workers gives them time."
            )
        time.sleep(0.1)
    return hosts


class ClusterRuntime(Runtime):
    may_run_model_code = True  # each worker says for itself
    place = "the cluster"

    def __init__(self, link: Link, events: Events, runtime: str | None = None, workers: int | None = None) -> None:
        offers = [host.offer for host in _wait_for_workers(link, runtime, workers)]
        self.link, self._events, self.name = link, events, min(offer.runtime for offer in offers)  # docker first
        # An image's recipe is the same for every processor, so the driver's own does not matter.
        platforms = Counter(sorted(offer.platform for offer in offers if offer.runtime == self.name))
        machine = platforms.most_common(1)[0][0].partition("-")[2]
        self._like = DockerRuntime(machine) if self.name == "docker" else NativeRuntime()
        self._kind = self.name, platform_of(self._like)
        self._sorted: tuple[tuple[Host, ...], tuple[Host, ...]] = (), ()
        self.ever_seen: list[Host] = []
        if not self.hosts:
            raise FarmError("no worker has this machine's platform.\nDrive them from one like theirs, or use Docker.")

    @property
    def hosts(self) -> tuple[Host, ...]:
        """Those that make what the keys say. It is the same object for as long as they stay."""
        if (present := self.link.hosts) is not self._sorted[0]:
            alike = tuple(host for host in present if (host.offer.runtime, host.offer.platform) == self._kind)
            for offer in (host.offer for host in present if host not in alike):
                own, theirs = " on ".join(self._kind), f"{offer.runtime} on {offer.platform}"
                self._events.noticed(f"The worker {offer.name} is left out: it runs {theirs}, and this build {own}.")
            names = {host.offer.name for host in alike}
            lost = [host for host in self.ever_seen if host.offer.name not in names]
            self._sorted, self.ever_seen = (present, alike), [*alike, *lost]
        return self._sorted[1]

    def obstacle(self, toolchain: Toolchain) -> str | None:
        return self._like.obstacle(toolchain)

    def identity(self, toolchain: Toolchain) -> dict[str, str]:
        return self._like.identity(toolchain)

    def recipe(self, toolchain: Toolchain) -> str:
        return self._like.recipe(toolchain)

    def gpus(self) -> Sequence[Gpu]:
        return [gpu for host in sorted(self.hosts, key=lambda h: h.offer.name) for gpu in host.offer.budget.gpus]

    def capacity(self) -> Resources:
        """The most that one step can have."""
        budgets = [host.offer.budget for host in self.ever_seen]
        return Resources(max(budget.memory for budget in budgets), max(budget.cpus for budget in budgets))

    def _holders(self, toolchain: Toolchain) -> dict[Host, bool]:
        def has(host: Host) -> bool:
            with suppress(LostError):
                return bool(self.link.call(host, has_toolchain, pickle.dumps(toolchain)))
            return False

        with ThreadPoolExecutor(64) as pool:
            return dict(zip(hosts := self.hosts, pool.map(has, hosts), strict=True))

    def installed(self, toolchain: Toolchain) -> str | None:
        """What cannot travel, each worker installs before its first step."""
        travels = self.name == "docker" and may_travel(toolchain)
        return None if travels and len(self.hosts) > 1 and not all(self._holders(toolchain).values()) else self.place

    def install(self, toolchain: Toolchain, session: Session, label: str) -> None:
        """One worker builds and shares the image. If none manages to, the steps tell why."""
        holders = self._holders(toolchain)
        for host in sorted(holders, key=lambda host: (not holders[host], -host.offer.budget.cpus))[:_BUILDERS_TRIED]:
            with suppress(HostError, LostError):
                self.send(host, Order(label, toolchain, self.identity(toolchain)), session)
                return

    def send(self, host: Host, order: Order, session: Session) -> list[Record | str]:
        def listen(kind: str, value: Any) -> None:
            if kind == "log":
                with suppress(OSError), session.log(order.label).open("ab") as log:
                    log.write(value)
            elif kind == "progress":
                session.events.progressed(order.label, value[0], f"{host.offer.name}: {value[1]}")
            else:
                session.events.noticed(f"{host.offer.name}: {value}")

        if session.cancelled.is_set():
            raise FarmError("interrupted")
        session.events.noticed(f"  on {host.offer.name}: {order.label}")
        resources = dask_resources(order.assignment.resources) if order.assignment else None
        message = self.link.topic, pickle.dumps(order)
        answer = pickle.loads(self.link.call(host, run_order, *message, resources=resources, listener=listen))
        if isinstance(answer, HostError):
            # A disk that is too small for one step may do for the others.
            too_large = order.assignment.batch.nodes if order.assignment and MAKE_ROOM in str(answer) else ()
            host.unable |= dict.fromkeys(too_large or [order.toolchain], f"failed: {answer}")
        if isinstance(answer, FarmError):
            raise answer
        return list(answer)

    def execute(self, launch: Launch, folder: Path, session: Session) -> Exit:
        raise FarmError(f"{launch.label} runs only on this machine.\nLeave out --cluster.")

    def tidy(self, run: Run) -> None:
        """A worker stops a step that nobody waits for, and so also those of a driver that was killed."""
        self.link.abandon_calls()
