"""A model that is running: an ordinary step, with its sandbox and limits, that answers HTTP on a Unix socket."""

from __future__ import annotations

import os
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from modelfarm.core.errors import FarmError, OutOfMemoryError
from modelfarm.core.graph import Task, Toolchain
from modelfarm.core.units import GIB
from modelfarm.driver.background import Background, opening_session
from modelfarm.runtimes import protocol
from modelfarm.runtimes.base import Exit, Launch, Resources, Session
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.runtimes.gpus import leased
from modelfarm.runtimes.native.runtime import NativeRuntime

from .models import Model
from .wire import is_healthy

_SOCKET = "model.sock"  # as in images/answering
_UNTIL_STOPPED = 10 * 365 * 86400
_SECONDS_BETWEEN_LOOKS = 0.01
_SECONDS_BETWEEN_WEIGHINGS = 1  # each one stalls all of a model's threads for milliseconds
_SECONDS_TO_END = 10
_FRONT_MEMORY = 2 * GIB


class Instance:
    def __init__(self, model: Model, session: Session, launch: Launch, behind: Instance | None) -> None:
        self.model, self._session, self._launch, self._behind = model, session, launch, behind
        self.ended = threading.Event()
        self._step_folder: Path | None = None
        self._failure = "it ended"
        # Only its owner can enter it, so nobody else on this machine gets past the API key.
        self.socket = Path(tempfile.mkdtemp(dir=session.run.folder), _SOCKET)

    def _execute(self, launch: Launch, folder: Path, session: Session) -> Exit:
        self._step_folder = folder
        return self.model.runtime.execute(launch, folder, session)

    def work(self) -> None:
        try:
            with (
                leased(self._launch.resources.gpus),
                protocol.running(self._execute, self._launch, self._session) as end,
            ):
                self._failure = end.jobs[0].error or self._failure
        except OutOfMemoryError as error:
            self._failure = f"{error} A smaller --context needs less."
        except (FarmError, OSError) as error:
            self._failure = str(error).splitlines()[0]  # its remedy is for builds
        finally:
            self.ended.set()

    def has_ended(self) -> bool:
        return self.ended.is_set() or bool(self._behind and self._behind.has_ended())

    def failure(self) -> FarmError:
        """For a model that has stopped answering."""
        if self._behind and self._behind.has_ended():
            return self._behind.failure()
        why = self._failure if self.ended.wait(_SECONDS_TO_END) else "it broke off its answer"
        return FarmError(f"{self.model.id}: {why}\nLog: {self._session.log(self._launch.label)}")

    def is_ready(self) -> bool:
        if self._step_folder and not os.path.lexists(self.socket):
            # Out of the step's reach: a model's own code could swap its socket for a link to any other.
            with suppress(FileNotFoundError):
                os.link(self._step_folder / _SOCKET, self.socket, follow_symlinks=False)
        if not os.path.lexists(self.socket):
            return False
        if not stat.S_ISSOCK(self.socket.lstat().st_mode):
            raise FarmError(f"{self.model.id}: its socket is another kind of file.\nDo not trust this model's code.")
        return is_healthy(self.socket)


def _install(model: Model, toolchain: Toolchain, session: Session) -> None:
    label, background = f"install {toolchain.name}", Background(session)
    background.start(None, label, lambda: model.runtime.install(toolchain, session, label))
    if error := background.next().error:
        raise FarmError(f"{label}: {error}\nLog: {session.log(label)}")


def _launch(model: Model, toolchain: Toolchain, resources: Resources, behind: Instance | None) -> Launch:
    program, task = model.program, Task(f"{toolchain.backend}.tasks.serve")
    params = {"name": model.id, "task": program.task, "context": model.choices.context, **program.params}
    inputs = {"artifact": {name: path.resolve() for name, path in program.files.items()}}
    inputs |= {"engines": {"socket": behind.socket}} if behind else {}
    label = f"{model.id}: serve{' its text' if behind else ''}"
    jobs = [{**params, "trust_remote_code": bool(program.own_code)}]
    return Launch(label, task, toolchain, jobs, inputs, resources, _UNTIL_STOPPED, _SECONDS_BETWEEN_WEIGHINGS)


@contextmanager
def _running(
    model: Model, toolchain: Toolchain, resources: Resources, behind: Instance | None = None
) -> Iterator[Instance]:
    with opening_session(model.choices.store, model.runtime, model.choices.events) as session:
        if not model.runtime.installed(toolchain):
            _install(model, toolchain, session)
        launch = _launch(model, toolchain, resources, behind)
        instance = Instance(model, session, launch, behind)
        session.log(launch.label).write_bytes(b"")
        threading.Thread(target=instance.work, daemon=True).start()
        try:
            while not instance.is_ready():
                if instance.ended.wait(_SECONDS_BETWEEN_LOOKS):
                    raise instance.failure()
            yield instance
        finally:
            session.cancelled.set()
            with suppress(FarmError):
                model.runtime.tidy(session.run)
                instance.ended.wait(_SECONDS_TO_END)  # its memory and GPUs are then free for the next


@contextmanager
def started(model: Model, resources: Resources) -> Iterator[Instance]:
    """Waits until it is healthy. It ends with the context, or with this process."""
    program = model.program
    if resources.gpus:
        model.choices.events.noticed(f"Loading {model.id} on {resources.gpus[0].name}, once nothing else holds it.")
    for_text = min(_FRONT_MEMORY, resources.memory // 2) if program.front else 0
    with _running(model, program.toolchain, replace(resources, memory=resources.memory - for_text)) as instance:
        if not program.front:
            yield instance
            return
        # Opening a session makes a runtime end the steps that it has started, so the second has its own.
        second = replace(model, runtime=DockerRuntime() if model.runtime.name == "docker" else NativeRuntime())
        with _running(second, program.front, Resources(for_text, 1), instance) as front:
            yield front
