"""`modelfarm doctor`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import urlsplit

from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events
from modelfarm.core.units import GIB, show_size
from modelfarm.runtimes import site
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.runtimes.gpus import detected_gpus
from modelfarm.runtimes.native.host import conda_platform
from modelfarm.toolchains.table import shipped_toolchains

from .table import table
from .wiring import runtime_from, store_from

OK, NOTE, FAULT = "ok", "note", "FAULT"
_OLDEST_ENGINE = (20, 10, 10)  # the first whose seccomp profile lets current glibc start threads
_LEAST_DISK = 5 * GIB
Findings = Iterator[tuple[str, str]]


def _without_password(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _runtime(arguments: Namespace) -> Findings:
    runtime = runtime_from(arguments, Events())
    if isinstance(runtime, DockerRuntime):
        yield from _engine(runtime)
    else:
        if not arguments.runtime and (absence := DockerRuntime().absence()):
            yield NOTE, absence
        host = runtime.capacity()
        yield OK, f"native on {conda_platform()}, {host.cpus} cores, {show_size(host.memory)}"
    for toolchain in shipped_toolchains().values():
        if runtime.name in toolchain.row.get("default_in", ()) and "licence" not in toolchain.row:
            ready = runtime.installed(toolchain)
            yield (OK, f"{toolchain.name} is ready") if ready else (NOTE, f"{toolchain.name} is installed on first use")


def _engine(runtime: DockerRuntime) -> Findings:
    info, api = runtime.engine.info, runtime.engine.api
    endpoint = getattr(getattr(api, "_custom_adapter", None), "socket_path", api.base_url)
    yield OK, f"Docker {info['ServerVersion']} at {endpoint}, {info['NCPU']} cores, {show_size(info['MemTotal'])}"
    version = tuple(int(part) for part in info["ServerVersion"].replace("+", ".").split(".")[:3] if part.isdecimal())
    if "Podman" not in str(api.version().get("Components")) and version < _OLDEST_ENGINE:
        yield FAULT, "this engine is too old. Upgrade to 20.10.10 or later."
    if not info.get("MemoryLimit"):
        yield NOTE, "it cannot enforce memory limits. A rootless engine needs cgroup v2 and systemd for that."


def _gpus() -> Findings:
    for gpu in detected_gpus():
        yield OK, f"{gpu.name}, sm{gpu.architecture}, {show_size(gpu.memory)}, driver {gpu.driver}, {gpu.uuid}"
    if not detected_gpus():
        yield NOTE, "nvidia-smi lists none. Cells that need one are skipped."


def _store(arguments: Namespace) -> Findings:
    store = store_from(arguments)
    store.note(True, "writable")
    free = store.free_space()
    yield OK if free > _LEAST_DISK else NOTE, f"{store.root}, {show_size(free)} free"


def _network() -> Findings:
    yield OK, f"certificate authorities: {site.ca_bundle() or 'those of the images'}"
    for name, url in site.mirrors().items():
        yield OK, f"{name}: {_without_password(url)}"


def _hub() -> Findings:
    from modelfarm.sources import hub

    try:
        hub.resolve("HuggingFaceTB/SmolLM2-135M-Instruct", "main", timeout=5)
        yield OK, f"{_without_password(hub.endpoint())}, {'with a' if hub.has_token() else 'with no'} token"
    except FarmError:
        yield NOTE, f"{_without_password(hub.endpoint())} does not answer. Folders and downloaded models still build."


def run(arguments: Namespace) -> int:
    checks: dict[str, Callable[[], Findings]] = {
        "runtime": partial(_runtime, arguments),
        "GPU": _gpus,
        "store": partial(_store, arguments),
        "network": _network,
        "hub": _hub,
    }
    rows = []
    for subject, check in checks.items():
        try:
            for status, finding in check():
                rows.append([subject, status, finding])
        except (FarmError, OSError) as error:
            rows.append([subject, FAULT, str(error).replace("\n", " ")])
    print(table(["check", "result", "finding"], rows))
    return int(any(status == FAULT for _, status, _ in rows))
