"""The builder's side of images/harness: the request, the environment, the log and the result."""

from __future__ import annotations

import errno
import json
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from modelfarm.core.errors import MAKE_ROOM, FarmError, OutOfMemoryError
from modelfarm.core.graph import Task, Toolchain
from modelfarm.core.keys import digest_of
from modelfarm.core.paths import home
from modelfarm.core.units import GIB, MIB, show_seconds, show_size
from modelfarm.toolchains.task_code import task_code

from .base import Exit, Launch, Resources, Runtime, Session
from .results import plain_files, read_result

_PROGRESS = b"@progress "
_SELF_CHECK_SECONDS = 900
_FULL_DISK = MIB
_LONGEST_LINE = MIB


@dataclass(frozen=True)
class Places:
    """Paths as the step sees them."""

    folder: PurePath
    inputs: PurePath
    code: PurePath
    builder_lock: PurePath
    cache: PurePath


@dataclass(frozen=True)
class JobOutcome:
    files: dict[str, Path]
    digests: dict[str, str]
    result: dict[str, Any]
    error: str | None


@dataclass(frozen=True)
class Outcome:
    jobs: list[JobOutcome]
    provenance: dict[str, Any]


def lasting_cache(launch: Launch, runtime: Runtime) -> Path | None:
    """Compiled code is kept only for tasks that never run a model's own."""
    if not launch.task.trusted:
        return None
    name = digest_of([task_code(launch.task.module).digest, runtime.identity(launch.toolchain)])[:16]
    (home() / "compiled" / name).mkdir(parents=True, exist_ok=True)
    return home() / "compiled" / name


def write_request(launch: Launch, folder: Path, places: Places) -> list[str]:
    """Returns the arguments for the toolchain's Python."""
    (folder / "scratch").mkdir()
    for index in range(len(launch.params)):
        (folder / f"out{index}").mkdir()
    request = {
        "task": launch.task.module,
        "jobs": [{"params": dict(p), "out": str(places.folder / f"out{i}")} for i, p in enumerate(launch.params)],
        "inputs": {name: str(places.inputs / name) for name in launch.inputs},
        "scratch": str(places.folder / "scratch"),
        "result": str(places.folder / "result.json"),
        "builder_lock": str(places.builder_lock),
        "threads": launch.resources.cpus,
        "memory": launch.resources.memory,
        "timeout": launch.timeout,
    }
    (folder / "request.json").write_text(json.dumps(request))
    return ["-m", "harness", str(places.folder / "request.json")]


def toolchain_variables(toolchain: Toolchain, prefix: PurePath) -> dict[str, str]:
    return {name: value.replace("{prefix}", str(prefix)) for name, value in toolchain.row.get("env", {}).items()}


def environment(launch: Launch, places: Places, own: dict[str, str]) -> dict[str, str]:
    """A step's whole environment, given the toolchain's `own`. Nothing of the user's is in it, so no token is."""
    scratch, threads = str(places.folder / "scratch"), str(launch.resources.cpus)
    gpus = ",".join(gpu.uuid for gpu in launch.resources.gpus)
    return {
        **own,
        "CUDA_VISIBLE_DEVICES": gpus,
        "NVIDIA_VISIBLE_DEVICES": gpus or "void",  # NVIDIA's images ask for all
        "PYTHONPATH": os.pathsep.join(filter(None, [str(places.code), own.get("PYTHONPATH")])),
        "PYTHONHASHSEED": "0",  # the converter writes some sets into metadata
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "HOME": scratch,
        "TMPDIR": scratch,
        "USER": "modelfarm",  # torch fails for a uid that has no name
        "OMP_NUM_THREADS": threads,
        "OPENBLAS_NUM_THREADS": threads,
        "MKL_NUM_THREADS": threads,
        "TOKENIZERS_PARALLELISM": "false",
        "TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "NUMBA_CACHE_DIR": str(places.cache) if launch.task.trusted else scratch,
    }


def copy_log(chunks: Iterable[bytes], label: str, session: Session) -> None:
    unfinished = b""
    with session.log(label).open("ab", buffering=0) as log:

        def write(text: bytes) -> None:
            with suppress(OSError):  # on a full disk, a step that nobody reads from would hang
                log.write(text)

        for chunk in chunks:
            *lines, unfinished = (unfinished[-_LONGEST_LINE:] + chunk).split(b"\n")
            for line in filter(None, lines):
                if line.startswith(_PROGRESS):
                    fraction, _, activity = line[len(_PROGRESS) :].decode(errors="replace").partition(" ")
                    if fraction.replace(".", "", 1).isdecimal():
                        session.events.progressed(label, float(fraction), activity)
                else:
                    write(line + b"\n")
        write(unfinished)


def _disk_is_full(folder: Path, errors: list[str]) -> bool:
    """Programs die of it in many ways, and some remove what they wrote first."""
    return shutil.disk_usage(folder).free < _FULL_DISK or any(os.strerror(errno.ENOSPC) in error for error in errors)


def _why_it_ended(launch: Launch, end: Exit, seconds: float) -> FarmError:
    if seconds >= launch.timeout:
        return FarmError(f"it was stopped after {show_seconds(seconds)}.\nIts log shows where it hung.")
    if end.status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return FarmError(
            "it was killed, by a person or by a system short of memory.\nBuild again; finished steps are kept."
        )
    return FarmError(f"it ended with status {end.status} and no result.\nBuild again; finished steps are kept.")


def _outcome(launch: Launch, folder: Path, end: Exit, seconds: float) -> Outcome:
    result = read_result(folder / "result.json", len(launch.params)) if end.status == 0 else None
    errors = [job["error"] for job in result["jobs"] if job["error"]] if result else []
    if end.out_of_memory and (errors or not result):
        raise OutOfMemoryError(
            f"it ran out of memory at {show_size(launch.resources.memory)}.\n"
            "Allow more with --memory, or in the engine's settings."
        )
    if (errors or not result) and _disk_is_full(folder, errors):
        raise FarmError(f"the disk of the store is full.\n{MAKE_ROOM}")
    if not result:
        raise _why_it_ended(launch, end, seconds)
    jobs = [
        JobOutcome(
            plain_files(folder / f"out{i}"), job["digests"] if launch.task.trusted else {}, job["result"], job["error"]
        )
        for i, job in enumerate(result.pop("jobs"))
    ]
    return Outcome(jobs, {**result, "seconds": round(seconds, 2), "cpus": launch.resources.cpus, "batch": len(jobs)})


@contextmanager
def running(execute: Callable[[Launch, Path, Session], Exit], launch: Launch, session: Session) -> Iterator[Outcome]:
    """The outcome's files last until the context ends."""
    folder, started = Path(tempfile.mkdtemp(dir=session.run.folder)), time.monotonic()
    try:
        outcome = _outcome(launch, folder, execute(launch, folder, session), time.monotonic() - started)
        # An interrupted build removes its folder, so the listing may lack files.
        if session.cancelled.is_set():
            raise FarmError("interrupted")
        yield outcome
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def self_check(
    execute: Callable[[Launch, Path, Session], Exit],
    toolchain: Toolchain,
    expects: Mapping[str, str],
    session: Session,
    label: str,
) -> None:
    session.events.progressed(label, None, "self-check")
    task = Task(f"{toolchain.backend}.tasks.selfcheck")
    launch = Launch(label, task, toolchain, [{}], {}, Resources(2 * GIB, 1), _SELF_CHECK_SECONDS)
    with running(execute, launch, session) as outcome:
        versions = outcome.provenance["versions"]
        faults = [error] if (error := outcome.jobs[0].error) else [
            f"{name} is {versions.get(name)}, not {version}"
            for name, version in expects.items()
            if str(version) not in versions.get(name, "")
        ]  # fmt: skip
    if faults:
        raise FarmError(f"it failed its self-check, and is not used: {'; '.join(faults)}")
