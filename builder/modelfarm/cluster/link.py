"""A driver's connection to the scheduler: who is there, and calls that end when their worker is gone."""

from __future__ import annotations

import asyncio
import secrets
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from distributed import Client, KilledWorker
from distributed.versions import VersionMismatchWarning

from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events

from .agent import stored_files
from .network import Endpoint, configure_dask, unreachable
from .offer import Offer
from .orders import LostError
from .placement import Host

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_TO_ANSWER = 20
_NO_ANSWER = (OSError, asyncio.TimeoutError, CancelledError, asyncio.CancelledError, RuntimeError, KilledWorker)
Listener = Callable[[str, Any], None]


@dataclass
class _Call:
    host: Host
    listener: Listener | None
    over: threading.Event = field(default_factory=threading.Event)


class Link:
    def __init__(self, scheduler: Endpoint, shared_store: str, events: Events) -> None:
        configure_dask()
        warnings.simplefilter("ignore", VersionMismatchWarning)  # offers are compared instead
        self.scheduler, self._shared_store, self._events = scheduler, shared_store, events
        self.topic = f"modelfarm-{secrets.token_hex(8)}"
        self.hosts: tuple[Host, ...] = ()  # replaced as a whole, and only when it changes
        self.refused: dict[str, str] = {}
        self._known: dict[tuple[str, str], Host | None] = {}
        self._calls: dict[str, _Call] = {}
        self._closed = threading.Event()
        try:
            self._connect()
        except _NO_ANSWER as error:
            raise FarmError(unreachable(scheduler, error)) from None
        threading.Thread(target=self._watch, daemon=True).start()

    def _connect(self) -> None:
        options = {"security": self.scheduler.security(), "set_as_default": False, "direct_to_workers": False}
        self._client = Client(str(self.scheduler), **options)
        self._client.subscribe_topic(self.topic, self._relay)
        self._stream = self._client.scheduler_comm
        self._look()

    def _relay(self, event: Any) -> None:
        key, kind, value = event[1]
        if (call := self._calls.get(key)) and call.listener:
            call.listener(kind, value)

    def _admit(self, address: str, text: object) -> Host | None:
        offer = Offer.from_text(text)
        reason = (
            offer.refusal(self._shared_store) if offer else "it is no worker of this modelfarm.\nRestart it as one."
        )
        if offer and not reason:
            return Host(address, offer)
        self.refused[name := offer.name if offer else address] = str(reason)
        self._events.noticed(f"The worker {name} is refused: {reason}")
        return None

    def _look(self) -> None:
        client: Any = self._client
        if client.status != "running" or client.scheduler_comm is not self._stream:
            raise ConnectionError  # Dask connects again by itself, but forgets our subscription
        workers = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=_SECONDS_TO_ANSWER)["workers"]
        present = [(address, str(w.get("modelfarm"))) for address, w in workers.items() if w["status"] == "running"]
        new = {who: self._admit(*who) for who in present if who not in self._known}
        self._known |= new
        self._set_hosts(tuple(host for who in present if (host := self._known[who])))
        for host in filter(None, new.values()):
            threading.Thread(target=self._take_stock, args=[host], daemon=True).start()

    def _take_stock(self, host: Host) -> None:
        with suppress(LostError):
            host.files.update(self.call(host, stored_files))

    def _set_hosts(self, hosts: tuple[Host, ...]) -> None:
        if hosts != self.hosts:
            self.hosts = hosts
            for call in list(self._calls.values()):
                if call.host not in hosts:
                    call.over.set()

    def _watch(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_LOOKS):
            try:
                self._look()
            except (*_NO_ANSWER, AttributeError):  # a closed client has no scheduler
                self._events.noticed(
                    f"The scheduler at {self.scheduler} is away. Its steps start again when it is back."
                )
                self._set_hosts(())
                with suppress(*_NO_ANSWER):
                    self._client.close(timeout=2)
                with suppress(*_NO_ANSWER):
                    self._connect()
        self._set_hosts(())
        with suppress(*_NO_ANSWER):
            self._client.close(timeout=2)

    def call(
        self,
        host: Host,
        function: Callable[..., Any],
        *arguments: object,
        resources: dict[str, float] | None = None,
        listener: Listener | None = None,
    ) -> Any:
        """On that host and no other: only we know which others would do."""
        key, call, future = f"{function.__name__}-{secrets.token_hex(16)}", _Call(host, listener), None
        self._calls[key] = call
        try:
            if host in self.hosts:
                future = self._client.submit(function, *arguments, key=key, workers=[host.address], resources=resources)
                future.add_done_callback(lambda _: call.over.set())
                call.over.wait()
                if future.done():
                    return future.result(_SECONDS_TO_ANSWER)
        except Exception as error:
            if future and future.status == "error" and not isinstance(error, KilledWorker):
                raise FarmError(f"{host.offer.name} failed with {error!r}.\nThis is a fault in modelfarm.") from None
        finally:
            del self._calls[key]
            if future:
                future.release()  # which stops it, if it still runs
        time.sleep(2 * _SECONDS_BETWEEN_LOOKS)  # until `hosts` tells of the loss too
        raise LostError(f"{host.offer.name} was lost")

    def abandon_calls(self) -> None:
        for call in list(self._calls.values()):
            if call.listener:
                call.over.set()

    def close(self) -> None:
        """From any thread, even Dask's own, so the watcher does the rest."""
        self._closed.set()
