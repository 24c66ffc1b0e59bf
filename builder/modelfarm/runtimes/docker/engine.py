"""The connection to a Docker engine, and what differs between engines."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from http.client import HTTPException
from pathlib import Path
from typing import Any

import docker
import requests
import urllib3

from modelfarm.core.errors import FarmError

# Removing a large container, or receiving a build context, can outlast the default minute.
_API_SECONDS = 600
_POOL_SIZE = 64
# The SDK reads streams past requests, so one that breaks off raises the errors of the layers below.
_NO_ANSWER = (
    docker.errors.DockerException,
    docker.errors.StreamParseError,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    HTTPException,
    ConnectionError,
)


@contextmanager
def engine_errors() -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        if "bind source path does not exist" in str(error):
            raise FarmError(
                f"the engine cannot see this machine's files: {error.explanation}\n"
                "Run modelfarm on the engine's own host, with its store and the model in shared folders."
            ) from None
        if "could not select device driver" in str(error):
            raise FarmError(
                "the engine cannot give a container the GPU.\nInstall the NVIDIA Container Toolkit and restart Docker."
            ) from None
        if "no space left on device" in str(error):
            raise FarmError(
                "the engine's own disk is full.\nMake room there; `docker system df` shows its use."
            ) from None
        raise FarmError(f"Docker refused: {error.explanation}\nRun `modelfarm doctor`.") from None
    except _NO_ANSWER as error:
        denied = "Permission denied" in str(error)
        remedy = "Add yourself to the `docker` group" if denied else "Start Docker or set DOCKER_HOST, and build again"
        raise FarmError(
            f"no Docker engine answers ({'permission denied' if denied else 'no connection'}).\n{remedy}."
        ) from None


class Engine:
    def __init__(self) -> None:
        with engine_errors():
            self.api: Any = docker.from_env(timeout=_API_SECONDS, max_pool_size=_POOL_SIZE).api

    @cached_property
    def info(self) -> dict[str, Any]:
        with engine_errors():
            return dict(self.api.info())

    @property
    def user(self) -> str:
        """Whose files a step writes. In a rootless engine, root is the caller."""
        rootless = any("rootless" in option for option in self.info.get("SecurityOptions") or ())
        return "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"

    def image_id(self, name: str) -> str | None:
        with engine_errors(), suppress(docker.errors.ImageNotFound):
            return str(self.api.inspect_image(name)["Id"])
        return None

    @cached_property
    def _own_mounts(self) -> list[tuple[Path, Path]] | None:
        """If we run in one of this engine's containers, as under Compose: each mount, inside and on the host."""
        with suppress(OSError, docker.errors.NotFound):
            mountinfo = Path("/proc/self/mountinfo").read_text(errors="replace")
            if own := re.search(r"/containers/([0-9a-f]{64})/\S+ /etc/host", mountinfo):
                mounts = self.api.inspect_container(own.group(1))["Mounts"]
                return sorted(((Path(m["Destination"]), Path(m["Source"])) for m in mounts), reverse=True)
        return None

    def host_path(self, path: Path) -> str:
        """The engine resolves what it mounts on its own host, not in our container."""
        if self._own_mounts is None:
            return str(path)
        for inside, outside in self._own_mounts:
            if path.is_relative_to(inside):
                return str(outside / path.relative_to(inside))
        raise FarmError(f"{path} exists only inside the builder's container.\nPut it in a mounted folder or volume.")
