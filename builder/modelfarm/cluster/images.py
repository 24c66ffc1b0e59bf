"""An image is built once, and reaches other engines through a registry or the shared store."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Protocol

from modelfarm.core.errors import FarmError, UsageError
from modelfarm.core.graph import Toolchain
from modelfarm.core.keys import digest_of
from modelfarm.core.units import MIB
from modelfarm.runtimes.base import Session
from modelfarm.runtimes.docker.base_image import pull
from modelfarm.runtimes.docker.engine import Engine, engine_errors
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.store.hashes import sha256_of
from modelfarm.store.records import File, Record
from modelfarm.toolchains.recipe import recipe_of

from .shared import DamagedError, Shared

_ARCHIVE = "image.tar"
_NVIDIAS_PACKAGE = re.compile(rb"^([\w-]+/)?(nvidia[-_]|tensorrt|cuda-|libcu[db])", re.MULTILINE)  # in a lock


def may_travel(toolchain: Toolchain) -> bool:
    """NVIDIA's licences do not allow passing their software on, and a base image of the user's may hold it too."""
    row = toolchain.row
    if "docker" not in row["runtimes"] or "licence" in row or "archive_name" in row:
        return False
    recipe = recipe_of(toolchain)
    is_debian = all(name.startswith("debian:") for name in recipe.outside_images)
    return is_debian and not any(map(_NVIDIAS_PACKAGE.search, recipe.files.values()))


class Channel(Protocol):
    def send(self, engine: Engine, image: str, name: str, session: Session) -> None: ...

    def receive(self, engine: Engine, name: str, session: Session, label: str) -> str | None:
        """The id of the image, if there is one of that name."""


class ThroughStore:
    """An archive is kept on neither side: the engine holds the same bytes."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    def _archive(self, name: str) -> File | None:
        record = self._shared.record(digest_of(["image", name]))
        file = record.files.get(_ARCHIVE) if record else None
        return file if file and self._shared.has(file) else None

    def send(self, engine: Engine, image: str, name: str, session: Session) -> None:
        if self._archive(name):
            return
        with tempfile.NamedTemporaryFile(dir=session.run.folder) as archive, engine_errors():
            archive.writelines(engine.api.get_image(image, chunk_size=4 * MIB))  # by id, so that it carries no tag
            archive.flush()
            file = File(sha256_of(Path(archive.name)), archive.tell())
            self._shared.upload(file, Path(archive.name))
        self._shared.commit(Record(digest_of(["image", name]), {_ARCHIVE: file}))

    def receive(self, engine: Engine, name: str, session: Session, label: str) -> str | None:
        if not (file := self._archive(name)):
            return None
        with tempfile.TemporaryDirectory(dir=session.run.folder) as folder:
            try:
                self._shared.download(file, path := Path(folder, _ARCHIVE))
            except DamagedError:
                return None
            with path.open("rb") as archive, engine_errors():
                answer = str(list(engine.api.load_image(archive, quiet=True)))
        if not (found := re.search(r"Loaded image ID: (sha256:\w+)", answer)):
            raise FarmError(f"the engine did not load the shared image: {answer}\nCheck `docker system df`.")
        return found[1]


class ThroughRegistry:
    """With this machine's own `docker login`."""

    def __init__(self, repository: str) -> None:
        self._repository = repository = repository.strip().rstrip("/")
        # Without a host, Docker would push to its public hub.
        if not re.fullmatch(r"(localhost|[\w.-]+\.[\w-]+|[\w.-]+:\d+)(/[a-z0-9][a-z0-9._-]*)+", repository, re.ASCII):
            raise UsageError("--registry is not a repository.\nWrite it with its host, as registry.example/team/farm.")

    def send(self, engine: Engine, image: str, name: str, session: Session) -> None:
        with engine_errors():
            engine.api.tag(image, self._repository, name)
            for message in engine.api.push(self._repository, name, stream=True, decode=True):
                if session.cancelled.is_set():
                    raise FarmError("interrupted")
                if "error" in message:
                    raise FarmError(f"{self._repository} refused it: {message['error']}\nRun `docker login` for it.")

    def receive(self, engine: Engine, name: str, session: Session, label: str) -> str | None:
        complaint = pull(engine, f"{self._repository}:{name}", session, label)
        return None if complaint else engine.image_id(f"{self._repository}:{name}")


class SharingDockerRuntime(DockerRuntime):
    """An image that arrives must pass the same self-check as one that is built."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel
        self._received: set[Toolchain] = set()

    def _name(self, toolchain: Toolchain) -> str:
        identity = self.identity(toolchain)
        return f"{identity['recipe']}-{identity['platform']}"

    def _new_image(self, toolchain: Toolchain, session: Session, label: str) -> str:
        if may_travel(toolchain):
            session.events.progressed(label, None, "looking for a shared image")
            if image := self._channel.receive(self.engine, self._name(toolchain), session, label):
                self._received.add(toolchain)
                return image
        return super()._new_image(toolchain, session, label)

    def install(self, toolchain: Toolchain, session: Session, label: str) -> None:
        """Also shares an image that was there already."""
        super().install(toolchain, session, label)
        if may_travel(toolchain) and toolchain not in self._received and (image := self.installed(toolchain)):
            session.events.progressed(label, None, "sharing the image")
            try:
                self._channel.send(self.engine, image, self._name(toolchain), session)
            except FarmError as error:
                session.events.noticed(f"The image of {toolchain.name} is not shared, so each host builds it: {error}")
