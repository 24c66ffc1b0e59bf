"""From parsed arguments to the objects that the commands work with."""

from __future__ import annotations

import os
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
from modelfarm.runtimes.native.runtime import NativeRuntime
from modelfarm.sources.lock import Lock
from modelfarm.store.store import Store
from modelfarm.toolchains.table import shipped_toolchains


def store_from(arguments: Namespace) -> Store:
    return Store(arguments.store or default_store())


def _is_folder(toolchain: str | None) -> bool:
    return bool(toolchain and "/" in toolchain)


def runtime_from(arguments: Namespace, events: Events) -> Runtime:
    needs_native = arguments.python or _is_folder(getattr(arguments, "toolchain", None))
    if arguments.runtime == "docker":
        if arguments.python:
            raise UsageError("--python has no effect in a container.\nLeave out --runtime docker.")
        return DockerRuntime()
    if not arguments.runtime and not needs_native:
        docker = DockerRuntime()
        if not (absence := docker.absence()):
            return docker
        events.noticed(f"Using the native runtime, since {absence}")
    return NativeRuntime(arguments.python, getattr(arguments, "allow_unsandboxed_code", False))


def read_matrix(path: Path, runtime: Runtime) -> Matrix:
    return load_matrix(Document.read(path), FORMATS, runtime.name)


def _given(arguments: Namespace, *names: str) -> dict[str, object]:
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name, None)}


def model_entry(arguments: Namespace) -> dict[str, object]:
    """As a matrix would hold it."""
    if malformed := [pair for pair in arguments.special_token if "=" not in pair]:
        raise UsageError(f"--special-token {malformed[0]} names no role.\nWrite it as --special-token 'pad=[PAD]'.")
    tokens = dict(pair.split("=", 1) for pair in arguments.special_token)
    given = _given(arguments, "name", "revision", "ignore", "trust_remote_code", "base")
    return {"source": arguments.model, "special_tokens": tokens, **given}


def _takes(format: str, option: str, value: object) -> bool:
    if not (kind := FORMATS.get(format.lower())):
        return False
    if option == "toolchain":
        named = shipped_toolchains().get("llamacpp-installed" if value == "installed" else str(value))
        return bool(named and named.backend == kind.backend)
    return option in kind.model_fields


def _matrix_of_one_model(arguments: Namespace, runtime: Runtime) -> Matrix:
    toolchains, options = {}, _given(arguments, "toolchain", "calibration", "imatrix_file", "gpu", "opset")
    if _is_folder(arguments.toolchain):
        toolchains["installed"] = {"extends": "llamacpp-installed", "path": arguments.toolchain}
        options["toolchain"] = "installed"
    targets: list[dict[str, object]] = []
    for wanted in arguments.to:
        name, _, listed = wanted.partition(":")
        if not (precisions := listed.replace(",", " ").split()):
            raise UsageError(f"--to {wanted} names no precision.\nWrite it as --to gguf:Q4_K_M,Q8_0.")
        targets.append({"format": name.strip(), "precision": precisions})
    for option, value in options.items():
        # An option that suits no format goes to all, and the loader says what is wrong with it.
        for target in [target for target in targets if _takes(str(target["format"]), option, value)] or targets:
            target[option] = value
    data = {"models": [model_entry(arguments)], "targets": targets, "toolchains": toolchains}
    return load_matrix(Document("convert", Path.cwd(), data), FORMATS, runtime.name)


def planned(arguments: Namespace, events: Events) -> tuple[Job, list[Cell]]:
    runtime = runtime_from(arguments, events)
    if arguments.command == "convert":
        matrix, only, lock = _matrix_of_one_model(arguments, runtime), [], Lock(None)
    else:
        matrix, only, lock = (
            read_matrix(arguments.matrix, runtime),
            arguments.only,
            Lock(arguments.matrix.with_suffix(".lock")),
        )
        if arguments.update:
            lock.release(request.model.pin for request in matrix.only(only))
    out = Path(os.path.expanduser(arguments.out)).resolve()
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out {out} is a file.\nName a folder.")
    job = Job(
        store_from(arguments), runtime, out, events, arguments.memory, arguments.cpus, arguments.accept_nvidia_licence
    )
    cells = job.cells(matrix, only, lock, Switches(verify=not arguments.no_verify, imatrix=not arguments.no_imatrix))
    if arguments.command == "build":
        try:
            # Which bases the adapters need is known only if every model was read.
            is_whole = not only and all(cell.source for cell in cells)
            lock.save({model.pin for model in matrix.models} | lock.used if is_whole else None)
        except OSError as error:
            events.noticed(f"{lock.path} cannot be written ({error.strerror}), so the models are not pinned.")
    return job, cells
