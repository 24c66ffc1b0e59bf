"""`modelfarm worker`."""

from __future__ import annotations

import platform
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from modelfarm.api.farm import bucket_for, docker_with_shared_images
from modelfarm.cluster.agent import Site
from modelfarm.cluster.network import endpoint
from modelfarm.cluster.offer import Offer, installation
from modelfarm.cluster.runtime import platform_of
from modelfarm.cluster.shared import Shared
from modelfarm.cluster.worker import serve
from modelfarm.core.paths import home
from modelfarm.core.units import show_size
from modelfarm.driver.job import Job
from modelfarm.runtimes.base import Runtime
from modelfarm.runtimes.native.runtime import NativeRuntime
from modelfarm.store.store import Store

from .progress import PlainLines
from .wiring import options_from, runtime_from

_SECONDS_FOR_THE_STORE = 60  # its server may be starting too


def run(arguments: Namespace) -> int:
    events, scheduler = PlainLines(), endpoint(arguments.scheduler, arguments.certificates)
    listen = endpoint(arguments.listen, arguments.certificates, port=0) if arguments.listen else None
    scheduler.security()
    store, kind = Store(arguments.store or home() / "worker"), runtime_from(arguments, events)
    shared = Shared(bucket_for(options_from(arguments, events), store.root), events)

    def new_runtime(shared: Shared) -> Runtime:
        runtime = docker_with_shared_images(shared, arguments.registry) if kind.name == "docker" else NativeRuntime()
        runtime.may_run_model_code = kind.may_run_model_code and not arguments.no_model_code
        return runtime

    runtime = new_runtime(shared)
    budget = Job(store, runtime, Path(), events, arguments.memory, arguments.cpus).budget
    offer = Offer(
        name=arguments.name or platform.node(),
        joined="",
        installation=installation(),
        shared_store=shared.identity(_SECONDS_FOR_THE_STORE),
        runtime=runtime.name,
        platform=platform_of(runtime),
        may_run_model_code=runtime.may_run_model_code,
        budget=replace(budget, gpus=tuple(runtime.gpus())),
    )
    gpus = ", ".join(gpu.name for gpu in offer.budget.gpus) or "no GPU"
    events.noticed(
        f"{offer.name} offers {budget.cpus} cores, {show_size(budget.memory)} and {gpus}, in {runtime.name}."
    )
    serve(scheduler, listen, offer, Site(store.root, shared.bucket, new_runtime, events))
    return 0
