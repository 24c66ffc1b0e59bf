"""Split a large GGUF file in the toolchain that built it. The parts last as long as the session."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Task
from modelfarm.core.units import GIB
from modelfarm.driver.build import install_label
from modelfarm.driver.setups import Setup
from modelfarm.runtimes import protocol
from modelfarm.runtimes.base import Launch, Session

SPLIT = Task("llamacpp.tasks.split")
_SECONDS_PER_GIB = 600


@contextmanager
def _announced(label: str, session: Session) -> Iterator[None]:
    session.log(label).write_bytes(b"")
    session.events.started(label)
    started = time.monotonic()
    try:
        yield
    except FarmError as error:
        session.events.finished(label, time.monotonic() - started, True)
        raise FarmError(f"{label}: {error}\nLog: {session.log(label)}") from None
    session.events.finished(label, time.monotonic() - started, False)


def split(file: Path, limit: int, setup: Setup, session: Session) -> dict[str, Path]:
    """By the names under which llama.cpp finds the other parts from the first."""
    runtime, toolchain, label = setup.runtime, setup.toolchain, f"split {file.name}"
    if obstacle := runtime.obstacle(toolchain):
        raise FarmError(obstacle)
    if not runtime.installed(toolchain):
        with _announced(install_label(toolchain), session):
            runtime.install(toolchain, session, install_label(toolchain))
    inputs, resources = {"artifact": {"model.gguf": file.resolve()}}, replace(runtime.capacity(), gpus=())
    timeout = _SECONDS_PER_GIB * (1 + file.stat().st_size / GIB)
    launch = Launch(label, SPLIT, toolchain, [{"limit": limit}], inputs, resources, timeout)
    with _announced(label, session), protocol.running(runtime.execute, launch, session) as outcome:
        (job,) = outcome.jobs
        if job.error:
            raise FarmError(job.error)
        kept = Path(tempfile.mkdtemp(dir=session.run.folder))
        return {file.stem + name.removeprefix("model"): part.rename(kept / name) for name, part in job.files.items()}
