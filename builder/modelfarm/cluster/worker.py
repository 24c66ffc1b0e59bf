"""Dask's own worker, one for a host. It joins again whenever it loses the scheduler."""

from __future__ import annotations

import asyncio
import secrets
import signal
from dataclasses import replace

from distributed import Worker
from distributed.comm.core import connect
from distributed.core import Server
from distributed.utils import get_ip

from modelfarm.core.errors import FarmError

from .agent import Site
from .network import Endpoint, WithoutWebServer, configure_dask, unreachable
from .offer import Offer, dask_resources

_SPARE_THREADS = 8  # for questions and installations, which take no core of the budget
_SECONDS_BETWEEN_TRIES = 1
_SECONDS_TO_STOP = 20


class FarmWorker(WithoutWebServer, Worker):
    site: Site
    is_leaving = False


def new_worker(scheduler: Endpoint, listen: Endpoint, offer: Offer, site: Site) -> FarmWorker:
    text = replace(offer, joined=secrets.token_hex(8)).to_text()
    worker = FarmWorker(
        str(scheduler),
        **listen.as_options(),
        nthreads=offer.budget.cpus + _SPARE_THREADS,
        resources=dask_resources(offer.budget),
        memory_limit=0,  # steps use the memory, not this process
        local_directory=str(site.store / "dask"),
        death_timeout=_SECONDS_TO_STOP,
        startup_information={"modelfarm": lambda _: text},
    )
    worker.site = site
    return worker


async def _stay(scheduler: Endpoint, listen: Endpoint | None, offer: Offer, site: Site) -> None:
    """For as long as the connection lasts."""
    await (await connect(str(scheduler), **scheduler.security().get_connection_args("worker"))).close()
    # Our address on the route to the scheduler. Without certificates that is loopback, whatever the routes say.
    own = get_ip(scheduler.host, scheduler.port) if scheduler.certificates else scheduler.host
    listen = listen or replace(scheduler, host=own, port=0)
    worker = new_worker(scheduler, listen, offer, site)
    try:
        try:
            await worker
        except RuntimeError as error:
            raise FarmError(
                f"the worker cannot start on {listen}: {error.__cause__}.\n"
                "Give --listen an address of this machine, and a free port."
            ) from None
        site.events.noticed(f"{offer.name} has joined {scheduler} as {worker.address}")
        await Server.finished(worker)
    finally:
        worker.is_leaving = True
        await worker.close(executor_wait=False, timeout=2)
        for ended in list(site.running):
            await asyncio.to_thread(ended.wait, _SECONDS_TO_STOP)


async def _serve(scheduler: Endpoint, listen: Endpoint | None, offer: Offer, site: Site) -> None:
    task, has_said = asyncio.current_task(), False
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    while True:
        try:
            await _stay(scheduler, listen, offer, site)
            has_said = False
        except (OSError, asyncio.TimeoutError) as error:
            if not has_said:
                site.events.noticed(f"Waiting, since {unreachable(scheduler, error)}")
            has_said = True
        await asyncio.sleep(_SECONDS_BETWEEN_TRIES)


def serve(scheduler: Endpoint, listen: Endpoint | None, offer: Offer, site: Site) -> None:
    configure_dask()
    try:
        asyncio.run(_serve(scheduler, listen, offer, site))
    except asyncio.CancelledError:
        site.events.noticed(f"{offer.name} has left. Its steps are stopped, and run elsewhere.")
