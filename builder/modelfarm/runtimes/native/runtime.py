"""Steps as ordinary processes, in pinned environments that need no root and no engine."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections import ChainMap
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from modelfarm.core.errors import FarmError
from modelfarm.core.files import locked, must_not_be_linked, write_text
from modelfarm.core.graph import Toolchain
from modelfarm.core.keys import digest_of
from modelfarm.core.paths import home
from modelfarm.core.units import GIB
from modelfarm.runtimes import protocol
from modelfarm.runtimes.base import Exit, Launch, Resources, Runtime, Session
from modelfarm.store.runs import Run
from modelfarm.toolchains.task_code import task_code

from . import host, parts
from .parts import FOLDER, SCRATCH, Part
from .processes import Processes

_COMPLETE = ".complete"
_SYSTEM_PATH = "/usr/bin:/bin"
_MEMORY_PER_COMPILER = GIB


class NativeRuntime(Runtime):
    name = "native"

    def __init__(self, python: str | None = None, may_run_model_code: bool = False) -> None:
        """`python` replaces the Python of every toolchain."""
        self.python, self.may_run_model_code = python, may_run_model_code
        self._processes = Processes()
        self._identities: dict[Toolchain, dict[str, str]] = {}

    def _own_python(self, toolchain: Toolchain) -> str | None:
        return self.python or toolchain.row.get("python")

    def _parts(self, toolchain: Toolchain) -> list[Part]:
        """Its own programs first, if it has any."""
        row, python = toolchain.row, self._own_python(toolchain)
        programs = [parts.given_programs(toolchain)] if "finds" in row else []
        programs += [parts.locked_programs(toolchain)] if "conda" in row else []
        if python:
            return [*programs, parts.given_python(python)]
        packages = [parts.locked_packages(row["pypi"], row["python_lock"])] if "pypi" in row else []
        return [*programs, *packages, parts.locked_python(row["python_lock"])]

    def identity(self, toolchain: Toolchain) -> dict[str, str]:
        if toolchain not in self._identities:
            recipe = digest_of(self.recipe(toolchain))
            self._identities[toolchain] = {"runtime": self.name, "platform": host.conda_platform(), "recipe": recipe}
        return self._identities[toolchain]

    def recipe(self, toolchain: Toolchain) -> str:
        return "".join(f"# {part.name}\n{part.contents}" for part in self._parts(toolchain))

    def capacity(self) -> Resources:
        return host.capacity()

    def _proof(self, toolchain: Toolchain) -> Path:
        """Exists once these very folders have passed the toolchain's self-check."""
        subject = [toolchain.backend, self.identity(toolchain), [str(part.folder) for part in self._parts(toolchain)]]
        return home() / "environments" / "checked" / digest_of(subject)[:16]

    def installed(self, toolchain: Toolchain) -> str | None:
        present = all(part.given or (part.folder / _COMPLETE).exists() for part in self._parts(toolchain))
        return self._proof(toolchain).name if present and self._proof(toolchain).exists() else None

    def install(self, toolchain: Toolchain, session: Session, label: str) -> None:
        if self.installed(toolchain):
            return
        for part in reversed(self._parts(toolchain)):  # packages are installed for the Python
            if not part.given:
                self._install_part(part, session, label)
        # The user's own Python has whatever versions it has. They are recorded, not prescribed.
        expects = {} if self._own_python(toolchain) else toolchain.row.get("expects", {})
        protocol.self_check(self.execute, toolchain, expects, session, label)
        write_text(self._proof(toolchain), toolchain.name)

    def _install_part(self, part: Part, session: Session, label: str) -> None:
        """In its final folder, since conda writes that path into the files."""

        def consume(fraction: float, activity: str, chunks: Iterable[bytes]) -> None:
            session.events.progressed(label, fraction, activity)
            protocol.copy_log(chunks, label, session)

        with (
            locked(part.folder.with_suffix(".lock")) as lock,
            tempfile.TemporaryDirectory(dir=session.run.folder) as scratch,
        ):
            if (part.folder / _COMPLETE).exists():
                return
            shutil.rmtree(part.folder, ignore_errors=True)
            machine, environment = self.capacity(), parts.provisioning_environment()
            environment["PATH"] = f"{scratch}/tools/bin:{_SYSTEM_PATH}"
            environment["JOBS"] = str(max(1, min(machine.cpus, machine.memory // _MEMORY_PER_COMPILER)))
            for index, (activity, command) in enumerate(part.actions.items()):
                words = [str(word).replace(FOLDER, str(part.folder)).replace(SCRATCH, scratch) for word in command]
                logged = partial(consume, index / len(part.actions), activity)
                # As its input, the lock stays held by an installer that outlives a killed builder.
                end = self._processes.run(words, logged, session.cancelled, env=environment, cwd=scratch, stdin=lock)
                if end.status:
                    raise FarmError(
                        f"{activity} failed.\nCheck the network, and the mirrors that `modelfarm doctor` shows."
                    )
            (part.folder / _COMPLETE).touch()

    def _variables(self, toolchain: Toolchain) -> dict[str, str]:
        """Search paths are joined, the row's first. Of other variables, the first value holds."""
        own = self._parts(toolchain)
        layers = [
            protocol.toolchain_variables(toolchain, own[0].folder),
            *({name: v.replace(FOLDER, str(part.folder)) for name, v in part.variables.items()} for part in own),
            {"PATH": _SYSTEM_PATH},
        ]
        values = {name: [layer[name] for layer in layers if name in layer] for name in ChainMap(*layers)}
        return {name: os.pathsep.join(found) if name.endswith("PATH") else found[0] for name, found in values.items()}

    def execute(self, launch: Launch, folder: Path, session: Session) -> Exit:
        for name, files in launch.inputs.items():
            for file, path in files.items():
                link = folder / "in" / name / file
                link.parent.mkdir(parents=True, exist_ok=True)
                if must_not_be_linked(file):
                    shutil.copyfile(path, link)
                else:
                    link.symlink_to(path)
        cache = protocol.lasting_cache(launch, self) or folder
        places = protocol.Places(folder, folder / "in", task_code(launch.task.module).folder(), session.run.lock, cache)
        variables = self._variables(launch.toolchain)
        return self._processes.run(
            [variables.pop("PYTHON"), *protocol.write_request(launch, folder, places)],
            partial(protocol.copy_log, label=launch.label, session=session),
            session.cancelled,
            launch.resources.memory,
            launch.timeout,
            launch.seconds_between_looks,
            env=protocol.environment(launch, places, variables),
            cwd=folder,
        )

    def tidy(self, run: Run) -> None:
        """A dead run's steps have ended themselves, on seeing its lock released."""
        self._processes.end_all()
