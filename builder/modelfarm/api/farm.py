"""From options to a job with a shared store, and perhaps a cluster. Imported only then."""

from __future__ import annotations

import weakref
from pathlib import Path

from modelfarm.cluster.bucket import Bucket
from modelfarm.cluster.shared import Shared
from modelfarm.cluster.sharing import SharingExecutor
from modelfarm.cluster.store import SharingStore
from modelfarm.core.errors import UsageError
from modelfarm.core.paths import default_store
from modelfarm.driver.job import Job
from modelfarm.runtimes.base import Runtime

from .options import Options
from .setup import export_folder, runtime_for


def bucket_for(options: Options, store: Path) -> Bucket:
    if not (place := str(options.shared_store or "").strip()):
        raise UsageError("no shared store is named, and files travel through one.\nPass --shared-store.")
    if "://" not in place and Path(place).expanduser().resolve().is_relative_to(store.expanduser().resolve()):
        raise UsageError(f"--shared-store {place} is within this machine's own store.\nName another folder.")
    return Bucket(place)


def docker_with_shared_images(shared: Shared, registry: str | None) -> Runtime:
    from modelfarm.cluster.images import SharingDockerRuntime, ThroughRegistry, ThroughStore

    return SharingDockerRuntime(ThroughRegistry(registry) if registry else ThroughStore(shared))


def _sharing_store(options: Options) -> SharingStore:
    root = Path(options.store or default_store())
    return SharingStore(root, Shared(bucket_for(options, root), options.events))


def _on_cluster(address: str, options: Options, out: Path) -> Job:
    from modelfarm.cluster.executor import ClusterExecutor
    from modelfarm.cluster.link import Link
    from modelfarm.cluster.network import endpoint
    from modelfarm.cluster.runtime import ClusterRuntime

    for option in ("memory", "cpus", "allow_unsandboxed_code"):
        if getattr(options, option):
            raise UsageError(f"--{option.replace('_', '-')} is for each worker to say.\nGive it to `modelfarm worker`.")
    if options.python:
        raise UsageError("--python names a program of this machine.\nLeave it out, or --cluster.")
    scheduler = endpoint(address, Path(options.certificates) if options.certificates else None)
    store = _sharing_store(options)
    link = Link(scheduler, store.shared.identity(), options.events)
    weakref.finalize(store, link.close)  # a program that calls `build` may live on
    cluster = ClusterRuntime(link, options.events, options.runtime, options.wait_for_workers)
    limits = cluster.capacity().memory, None, options.accept_nvidia_licence
    return Job(store, cluster, out, options.events, *limits, ClusterExecutor(cluster))


def farm_job(options: Options) -> Job:
    out = export_folder(options.out)
    if options.cluster is not None:
        return _on_cluster(options.cluster, options, out)
    store, runtime = _sharing_store(options), runtime_for(options)
    store.shared.identity()
    if runtime.name == "docker":
        runtime = docker_with_shared_images(store.shared, options.registry)
    limits = options.memory_bytes, options.cpus, options.accept_nvidia_licence
    return Job(store, runtime, out, options.events, *limits, SharingExecutor())
