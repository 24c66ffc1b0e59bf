"""Dask's own scheduler, with our settings. It keeps nothing that a restart would lose."""

from __future__ import annotations

import asyncio
import logging

from distributed import Scheduler

from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events

from .network import Endpoint, WithoutWebServer, configure_dask


class _Scheduler(WithoutWebServer, Scheduler):
    pass


async def _serve(listen: Endpoint, worker_timeout: float, events: Events) -> None:
    options = listen.as_options()
    try:
        scheduler = await _Scheduler(**options, dashboard=False, worker_ttl=worker_timeout, allowed_failures=0)
    except (OSError, RuntimeError) as error:
        raise FarmError(
            f"the scheduler cannot listen on {listen}: {error.__cause__ or error}.\n"
            "Give --listen an address of this machine, and a free port."
        ) from None
    events.noticed(f"The scheduler listens on {scheduler.address}")
    await scheduler.finished()


def serve(listen: Endpoint, worker_timeout: float, events: Events) -> None:
    configure_dask(logging.WARNING)
    asyncio.run(_serve(listen, worker_timeout, events))
