"""A worker's side of one order: carry it out, relay its progress and log, and stop it when it is no longer wanted."""

from __future__ import annotations

import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from distributed import Status, get_worker

from modelfarm.core.errors import MAKE_ROOM, FarmError, explained
from modelfarm.core.events import Events
from modelfarm.core.graph import Step, Toolchain
from modelfarm.driver.background import opening_session
from modelfarm.driver.scheduling import Batch
from modelfarm.driver.worker import Assignment
from modelfarm.runtimes.base import Runtime, Session
from modelfarm.store.gc import own_bytes, sweep
from modelfarm.store.records import Record

from .bucket import Bucket, UnavailableError
from .orders import HostError, LostError, Order, require_same_ingredients
from .shared import Shared, portable
from .sharing import input_files, perform_unless_shared, published
from .store import SharingStore

Answer = list[Record | str] | FarmError  # for each step its record, or why there is none
_SECONDS_BETWEEN_LOOKS = 0.25
_MOST_LOG_BYTES = 1 << 18  # in one message


@dataclass
class Site:
    """What a worker's orders share."""

    store: Path
    bucket: Bucket
    new_runtime: Callable[[Shared], Runtime]  # one for each order, so that stopping it stops no other
    events: Events
    toolchains: dict[str, Toolchain] = field(default_factory=dict)
    running: set[threading.Event] = field(default_factory=set)  # each is set when its order has ended

    def known(self, toolchain: Toolchain) -> Toolchain:
        """Each order brings a copy, and recipes are remembered by identity."""
        return self.toolchains.setdefault(repr(toolchain), toolchain)


class _Relay(Events):
    """Only the latest progress is sent, and the log in pieces, a few times a second."""

    def __init__(self, send: Callable[[str, Any], None]) -> None:
        self._send, self._sent = send, 0
        self._latest: list[tuple[float | None, str]] = []
        self.log: Path | None = None

    def progressed(self, label: str, fraction: float | None, activity: str) -> None:
        self._latest = [(fraction, activity)]

    def noticed(self, message: str) -> None:
        self._send("notice", message)

    def follow(self, log: Path) -> None:
        self.log, self._sent = log, 0

    def flush(self) -> None:
        latest, self._latest = self._latest, []
        for progress in latest:
            self._send("progress", progress)
        if self.log:
            with suppress(FileNotFoundError), self.log.open("rb") as log:
                log.seek(self._sent)
                while piece := log.read(_MOST_LOG_BYTES):
                    self._sent += len(piece)
                    self._send("log", piece)


def _make_room(store: SharingStore, assignment: Assignment) -> None:
    """All that a worker holds is in the shared store too."""
    needed = assignment.batch.disk + sum(file.size for file in input_files(assignment) if not store.has(file))
    if (shortage := needed - store.free_space()) > 0:
        found = sweep(store, dry_run=True)
        sweep(store, max_size=max(0, own_bytes(found.kept + found.in_use) - shortage))


class _Errand:
    def __init__(self, order: Order, site: Site, relay: _Relay) -> None:
        self._order, self._relay, self._cancelled = order, relay, threading.Event()
        self._store = SharingStore(site.store, Shared(site.bucket, relay, self._cancelled))
        self._runtime = site.new_runtime(self._store.shared)
        self._session: Session | None = None
        self._turn = threading.Lock()

    def _install(self, session: Session) -> None:
        self._follow(log := session.run.folder / "install.log")
        try:
            self._runtime.install(self._order.toolchain, replace(session, log=lambda _: log), self._order.label)
        except FarmError as error:
            raise HostError(f"{self._order.toolchain.name} cannot be installed: {error}") from None

    def _follow(self, log: Path) -> None:
        with self._turn:
            self._relay.flush()
            self._relay.follow(log)

    def _steps(self, assignment: Assignment, session: Session) -> list[Record | str]:
        log, store = session.run.folder / "step.log", self._store

        def prepare() -> None:
            if not self._runtime.installed(self._order.toolchain):
                self._install(session)
            _make_room(store, assignment)
            self._follow(log)

        results = perform_unless_shared(assignment, store, self._runtime, replace(session, log=lambda _: log), prepare)
        shared = (published(results[node], store, self._order.label, session) for node in assignment.keys)
        return [portable(result) if isinstance(result, Record) else result for result in shared]

    def carry_out(self) -> Answer:
        order = self._order
        with ExitStack() as stack:
            try:
                require_same_ingredients(order, self._runtime)
                opened = stack.enter_context(opening_session(self._store, self._runtime, self._relay))
            except (FarmError, OSError) as error:
                return HostError(str(explained(error)))
            self._session = session = replace(opened, cancelled=self._cancelled)
            stack.callback(self.flush)  # while the log is still there
            try:
                if order.assignment:
                    return self._steps(order.assignment, session)
                self._install(session)
                return []
            except (UnavailableError, OSError) as error:
                return HostError(str(explained(error)))
            except FarmError as error:
                return error if MAKE_ROOM not in str(error) and self._engine_is_there() else HostError(str(error))

    def _engine_is_there(self) -> bool:
        with suppress(FarmError):
            self._runtime.installed(self._order.toolchain)
            return True
        return False

    def flush(self) -> None:
        with self._turn:
            self._relay.flush()

    def stop(self) -> None:
        self._cancelled.set()
        if self._session:
            with suppress(FarmError):
                self._runtime.tidy(self._session.run)


def _with_known_toolchain(order: Order, site: Site) -> Order:
    toolchain, assignment = site.known(order.toolchain), order.assignment
    if assignment:
        keys = {replace(n, toolchain=toolchain) if isinstance(n, Step) else n: k for n, k in assignment.keys.items()}
        assignment = replace(assignment, batch=Batch(tuple(keys)), keys=keys)
    return replace(order, toolchain=toolchain, assignment=assignment)


def _worker() -> Any:
    """The FarmWorker whose thread this is."""
    return get_worker()


def run_order(topic: str, pickled: bytes) -> bytes:
    """Pickled by us, so that the scheduler need not understand it. Dask never stops a task that has begun."""
    worker, ended = _worker(), threading.Event()
    key = worker.get_current_task()
    site: Site = worker.site
    order = _with_known_toolchain(pickle.loads(pickled), site)

    def is_wanted() -> bool:
        task = worker.state.tasks.get(key)
        return bool(task and task.state == "executing" and worker.status == Status.running and not worker.is_leaving)

    started = time.monotonic()
    site.events.started(order.label)
    site.running.add(ended)
    try:
        errand = _Errand(order, site, _Relay(lambda kind, value: worker.log_event(topic, [key, kind, value])))
        with ThreadPoolExecutor(1) as thread:
            work, stopped = thread.submit(errand.carry_out), False
            while not wait([work], _SECONDS_BETWEEN_LOOKS).done:
                errand.flush()
                if stopped := stopped or not is_wanted():
                    errand.stop()
        answer = LostError("it was stopped") if stopped else work.result()
    except (FarmError, OSError) as error:
        answer = HostError(str(explained(error)))
    finally:
        site.running.remove(ended)
        ended.set()
    failed = not isinstance(answer, list) or any(isinstance(result, str) for result in answer)
    site.events.finished(order.label, time.monotonic() - started, failed)
    return pickle.dumps(answer)


def stored_files() -> list[str]:
    return [path.name for path in _worker().site.store.glob("files/*/*")]


def has_toolchain(pickled: bytes) -> bool:
    site: Site = _worker().site
    with suppress(FarmError):
        return bool(site.new_runtime(Shared(site.bucket, Events())).installed(site.known(pickle.loads(pickled))))
    return False
