"""Labelled work on threads, with its start, end and failure reported."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from modelfarm.core.errors import FarmError, explained
from modelfarm.core.events import Events
from modelfarm.runtimes.base import Runtime, Session
from modelfarm.store.runs import starting_run
from modelfarm.store.store import Store


@dataclass(frozen=True)
class Done:
    subject: Any
    value: Any
    error: FarmError | None


class Background:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._done: queue.SimpleQueue[Done | BaseException] = queue.SimpleQueue()
        self.count = 0

    def start(self, subject: object, label: str, work: Callable[[], Any], failed: Callable[[Any], bool] = bool) -> None:
        def run() -> None:
            started, value, error = time.monotonic(), None, None
            try:
                value = work()
            except (FarmError, OSError) as problem:
                error = explained(problem)
            except BaseException as bug:
                self._done.put(bug)
                return
            self._session.events.finished(label, time.monotonic() - started, bool(error) or failed(value))
            self._done.put(Done(subject, value, error))

        self.count += 1
        self._session.events.started(label)
        # A daemon, so that an interrupted build does not wait for a silent image build.
        threading.Thread(target=run, daemon=True).start()

    def next(self, timeout: float | None = None) -> Done:
        done = self._done.get(timeout=timeout)
        self.count -= 1
        if isinstance(done, BaseException):
            raise done
        return done

    def ended(self, timeout: float | None) -> Iterator[Done]:
        """Waits for the first, and adds all that have ended too."""
        with suppress(queue.Empty):
            yield self.next(timeout)
            while True:
                yield self.next(0)


@contextmanager
def opening_session(store: Store, runtime: Runtime, events: Events) -> Iterator[Session]:
    with starting_run(store) as run:
        session = Session(run, events, store.log, threading.Event())
        try:
            runtime.tidy(run)
            yield session
        except BaseException:
            run.leave_trace()  # the engine may be creating a container at this moment
            raise
        finally:
            session.cancelled.set()
            try:
                runtime.tidy(run)
            except FarmError:  # the engine may be what went away
                run.leave_trace()


def tidy_after_dead_runs(store: Store, runtime: Runtime) -> None:
    """For a command that runs no step, and so must work without an engine."""
    with suppress(FarmError, OSError), starting_run(store) as run:
        runtime.tidy(run)
