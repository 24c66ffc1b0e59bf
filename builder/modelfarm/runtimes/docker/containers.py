"""One step in one container."""

from __future__ import annotations

import signal
import threading
from contextlib import suppress
from pathlib import Path, PurePosixPath

import docker
from docker.types import DeviceRequest, LogConfig, Mount

from modelfarm.core.errors import FarmError
from modelfarm.runtimes import protocol
from modelfarm.runtimes.base import Exit, Launch, Session
from modelfarm.store.runs import Run
from modelfarm.toolchains.task_code import task_code

from .engine import Engine, engine_errors

_RUN_LABEL = "org.modelfarm.run"
_RUNS_LABEL = "org.modelfarm.runs"
_MOST_PROCESSES = 4096
_SECONDS_TO_STOP = 60
_SHARED_MEMORY = "2g"  # MPI and NCCL pass data through it
_PREFIX = PurePosixPath("/opt/toolchain")
_PLACES = protocol.Places(*map(PurePosixPath, ("/step", "/in", "/code", "/builder.lock", "/cache")))


def _mounts(engine: Engine, launch: Launch, folder: Path, run: Run, cache: Path | None) -> list[Mount]:
    # File by file: a step sees nothing else of a folder, and links out of one (as in the Hub's cache) work.
    read_only = {
        _PLACES.inputs / name / file: path for name, files in launch.inputs.items() for file, path in files.items()
    }
    read_only |= {_PLACES.code: task_code(launch.task.module).folder(), _PLACES.builder_lock: run.lock}
    writable = {_PLACES.folder: folder} | ({_PLACES.cache: cache} if cache else {})
    return [
        Mount(str(target), engine.host_path(path), type="bind", read_only=target in read_only)
        for target, path in (read_only | writable).items()
    ]


def run_container(
    engine: Engine, image: str, cache: Path | None, launch: Launch, folder: Path, session: Session
) -> Exit:
    api, limits = engine.api, launch.resources
    gpus = [gpu.uuid for gpu in limits.gpus]
    with engine_errors():
        host = api.create_host_config(
            mounts=_mounts(engine, launch, folder, session.run, cache),
            network_mode="none",
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            mem_limit=limits.memory,
            memswap_limit=limits.memory,  # memory and swap together
            nano_cpus=limits.cpus * 10**9 if engine.info.get("CpuCfsQuota") else None,
            pids_limit=_MOST_PROCESSES,
            device_requests=[DeviceRequest(device_ids=gpus, capabilities=[["gpu"]])] if gpus else None,
            shm_size=_SHARED_MEMORY if gpus else None,
            log_config=LogConfig(type="json-file"),  # some drivers cannot be read back
        )
        container = api.create_container(
            image,
            entrypoint=["python3"],
            command=protocol.write_request(launch, folder, _PLACES),
            environment=protocol.environment(launch, _PLACES, protocol.toolchain_variables(launch.toolchain, _PREFIX)),
            user=engine.user,
            labels={_RUN_LABEL: session.run.folder.name, _RUNS_LABEL: engine.host_path(session.run.folder.parent)},
            host_config=host,
            use_config_proxy=False,
        )
        try:
            for warning in container.get("Warnings") or ():
                session.events.noticed(f"Docker: {warning}")
            if session.cancelled.is_set():
                raise FarmError("interrupted")
            api.start(container)
            return _follow(engine, container["Id"], launch, session)
        finally:
            with suppress(FarmError), engine_errors():  # what the step made counts, even if the engine has just gone
                _remove(engine, container["Id"])


def _follow(engine: Engine, container: str, launch: Launch, session: Session) -> Exit:
    def stop() -> None:
        with suppress(FarmError), engine_errors():
            _remove(engine, container)

    # The harness has a deadline too, but a step that is frozen, or holds Python's lock, never sees it.
    deadline = threading.Timer(launch.timeout, stop)
    deadline.daemon = True
    deadline.start()
    try:
        protocol.copy_log(engine.api.logs(container, stream=True, follow=True), launch.label, session)
        status = engine.api.wait(container, timeout=launch.timeout + _SECONDS_TO_STOP)["StatusCode"]
        return Exit(status, engine.api.inspect_container(container)["State"]["OOMKilled"])
    except docker.errors.APIError as error:
        if error.status_code not in (404, 409):  # removed, or being removed
            raise
        return Exit(128 + signal.SIGKILL, out_of_memory=False)
    finally:
        deadline.cancel()


def _remove(engine: Engine, container: str) -> None:
    with suppress(docker.errors.APIError):  # already gone, or going
        engine.api.remove_container(container, force=True, v=True)


def remove_containers(engine: Engine, run: Run) -> None:
    """Those of this run, and those of dead runs on the same store."""
    with engine_errors():
        same_store = {"label": f"{_RUNS_LABEL}={engine.host_path(run.folder.parent)}"}
        for container in engine.api.containers(all=True, filters=same_store):
            owner = Run(run.folder.with_name(container["Labels"][_RUN_LABEL]))
            if owner == run or not owner.is_alive():
                _remove(engine, container["Id"])
