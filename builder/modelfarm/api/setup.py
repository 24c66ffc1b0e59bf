"""From a matrix and options to a job and its planned cells."""

from __future__ import annotations

import os
from pathlib import Path

from modelfarm.backends import FORMATS
from modelfarm.backends.base import Switches
from modelfarm.core.errors import UsageError
from modelfarm.core.graph import Cell
from modelfarm.core.paths import default_store
from modelfarm.driver.job import Job
from modelfarm.matrix.document import Document
from modelfarm.matrix.load import load_matrix
from modelfarm.runtimes.base import Runtime
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.runtimes.native.runtime import NativeRuntime
from modelfarm.sources.lock import Lock
from modelfarm.store.store import Store

from .options import Options


def runtime_for(options: Options) -> Runtime:
    if options.runtime == "docker":
        if options.python:
            raise UsageError("--python has no effect in a container.\nLeave out --runtime docker.")
        return DockerRuntime()
    if not options.runtime and not options.python:
        docker = DockerRuntime()
        if not (absence := docker.absence()):
            return docker
        options.events.noticed(f"Using the native runtime, since {absence}")
    return NativeRuntime(options.python, options.allow_unsandboxed_code)


def store_for(options: Options) -> Store:
    return Store(Path(options.store or default_store()))


def export_folder(typed: str | os.PathLike[str]) -> Path:
    out = Path(os.path.expanduser(typed)).resolve()
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out {out} is a file.\nName a folder.")
    return out


def job_for(options: Options, runtime: Runtime) -> Job:
    out, limits = export_folder(options.out), (options.memory_bytes, options.cpus)
    return Job(store_for(options), runtime, out, options.events, *limits, options.accept_nvidia_licence)


def planned(source: Path | Document, options: Options, save_lock: bool) -> tuple[Job, list[Cell]]:
    """Only a matrix file has a lock."""
    farm = None
    if options.cluster is not None or options.shared_store is not None:
        from .farm import farm_job

        farm = farm_job(options)
    runtime, only = farm.runtime if farm else runtime_for(options), options.patterns
    matrix = load_matrix(Document.read(source) if isinstance(source, Path) else source, FORMATS, runtime.name)
    lock = Lock(source.with_suffix(".lock") if isinstance(source, Path) else None)
    if options.update:
        lock.release(request.model.pin for request in matrix.only(only))
    job = farm or job_for(options, runtime)
    cells = job.cells(matrix, only, lock, Switches(verify=options.verify, imatrix=options.imatrix))
    if save_lock:
        try:
            # Which bases the adapters need is known only if every model was read.
            is_whole = not only and all(cell.source for cell in cells)
            lock.save({model.pin for model in matrix.models} | lock.used if is_whole else None)
        except OSError as error:
            options.events.noticed(f"{lock.path} cannot be written ({error.strerror}), so the models are not pinned.")
    return job, cells
