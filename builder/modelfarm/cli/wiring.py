"""From parsed arguments to the objects that the commands work with."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from modelfarm.backends import FORMATS
from modelfarm.backends.base import Switches
from modelfarm.core.errors import UsageError
from modelfarm.core.events import Events
from modelfarm.core.graph import Cell
from modelfarm.core.paths import default_store
from modelfarm.driver.job import Job
from modelfarm.matrix.document import Document
from modelfarm.matrix.load import Matrix, load_matrix
from modelfarm.runtimes.base import Runtime
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.sources.lock import Lock
from modelfarm.store.store import Store


def store_from(arguments: Namespace) -> Store:
    return Store(arguments.store or default_store())


def runtime_from(arguments: Namespace, events: Events) -> Runtime:
    return DockerRuntime()


def read_matrix(path: Path) -> Matrix:
    return load_matrix(Document.read(path), FORMATS)


def _given(arguments: Namespace, *names: str) -> dict[str, object]:
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name)}


def _matrix_of_one_model(arguments: Namespace) -> Matrix:
    targets = []
    for wanted in arguments.to:
        name, _, listed = wanted.partition(":")
        if not (precisions := listed.replace(",", " ").split()):
            raise UsageError(f"--to {wanted} names no precision.\nWrite it as --to gguf:Q4_K_M,Q8_0.")
        options = _given(arguments, "toolchain", "calibration", "imatrix_file")
        targets.append({"format": name.strip(), "precision": precisions, **options})
    model = {"source": arguments.model, **_given(arguments, "name", "revision", "trust_remote_code")}
    return load_matrix(Document("convert", Path.cwd(), {"models": [model], "targets": targets}), FORMATS)


def planned(arguments: Namespace, events: Events) -> tuple[Job, list[Cell]]:
    if arguments.command == "convert":
        matrix, only, lock = _matrix_of_one_model(arguments), [], Lock(None)
    else:
        matrix, only, lock = read_matrix(arguments.matrix), arguments.only, Lock(arguments.matrix.with_suffix(".lock"))
        if arguments.update:
            lock.release(request.model.pin for request in matrix.only(only))
    out = arguments.out.expanduser().resolve()
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out {out} is a file.\nName a folder.")
    job = Job(store_from(arguments), runtime_from(arguments, events), out, events, arguments.memory, arguments.cpus)
    cells = job.cells(matrix, only, lock, Switches(verify=not arguments.no_verify, imatrix=not arguments.no_imatrix))
    if arguments.command == "build":
        try:
            lock.save({model.pin for model in matrix.models})
        except OSError as error:
            events.noticed(f"{lock.path} cannot be written ({error.strerror}), so the models are not pinned.")
    return job, cells
