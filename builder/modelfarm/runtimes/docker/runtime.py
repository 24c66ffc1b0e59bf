"""Steps in containers. The engine is reached, and its SDK imported, only when something has to run."""

from __future__ import annotations

import platform
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from modelfarm.core.errors import FarmError
from modelfarm.core.files import locked
from modelfarm.core.graph import Toolchain
from modelfarm.core.paths import home
from modelfarm.runtimes import protocol
from modelfarm.runtimes.base import Exit, Launch, Resources, Runtime, Session
from modelfarm.store.hashes import Hashes
from modelfarm.store.runs import Run
from modelfarm.toolchains.recipe import recipe_of

if TYPE_CHECKING:
    from .engine import Engine


def _missing_archive(toolchain: Toolchain) -> str | None:
    row = toolchain.row
    if "archive_name" not in row or (row.get("archive") and row.get("archive_sha256")):
        return None
    return (
        f"{toolchain.name} needs your own copy of NVIDIA's {row['archive_name']}, and its checksum.\n"
        f"Under `toolchains`, extend {row.get('extends', toolchain.name)} with `archive` and `archive_sha256`."
    )


def _require_archive(toolchain: Toolchain) -> None:
    """Before any pull. The Dockerfile checks it again, as it arrives."""
    if missing := _missing_archive(toolchain):
        raise FarmError(missing)
    if path := toolchain.row.get("archive"):
        found = Hashes(home() / "hashes").sha256(path.resolve())
        if found != toolchain.row["archive_sha256"].lower():
            raise FarmError(
                f"{path} has the SHA-256 {found}, which is not `archive_sha256`.\n"
                "Download it again, or correct the checksum."
            )


class DockerRuntime(Runtime):
    name = "docker"
    may_run_model_code = True

    def __init__(self, machine: str | None = None) -> None:
        """`machine` is the engine's kind of processor, if that is not ours."""
        self._machine, self._has_built = machine or platform.machine(), False

    @cached_property
    def engine(self) -> Engine:
        from .engine import Engine

        return Engine()

    def absence(self) -> str | None:
        """Why no engine can be used, if so."""
        try:
            self.engine  # noqa: B018  (connecting asks for its version)
        except FarmError as error:
            return str(error).splitlines()[0]
        return None

    def obstacle(self, toolchain: Toolchain) -> str | None:
        if ("conda" in toolchain.row or toolchain.row.get("x86_only")) and self._machine != "x86_64":
            remedy = "Pass --runtime native" if "native" in toolchain.row["runtimes"] else "Build it on such a machine"
            return f"the image of {toolchain.name} is locked for x86-64 only.\n{remedy}."
        if "python" in toolchain.row:
            return f"{toolchain.name} names a Python of this machine.\nPass --runtime native."
        return super().obstacle(toolchain) or _missing_archive(toolchain)

    def identity(self, toolchain: Toolchain) -> dict[str, str]:
        machine = self._machine.replace("arm64", "aarch64")
        return {"runtime": self.name, "platform": f"linux-{machine}", "recipe": recipe_of(toolchain).digest}

    def recipe(self, toolchain: Toolchain) -> str:
        return recipe_of(toolchain).dockerfile

    def capacity(self) -> Resources:
        return Resources(self.engine.info["MemTotal"], self.engine.info["NCPU"])

    def installed(self, toolchain: Toolchain) -> str | None:
        return self.engine.image_id(recipe_of(toolchain).tag)

    def install(self, toolchain: Toolchain, session: Session, label: str) -> None:
        from .containers import run_container
        from .engine import engine_errors

        recipe = recipe_of(toolchain)
        # One build at a time, so that each finds the layers that it shares with the last.
        with locked(home() / "images.lock"):
            if self.installed(toolchain):
                return
            image = self._new_image(toolchain, session, label)
            in_new_image = partial(run_container, self.engine, image, None)
            protocol.self_check(in_new_image, toolchain, toolchain.row.get("expects", {}), session, label)
            with engine_errors():
                self.engine.api.tag(image, recipe.tag)

    def _new_image(self, toolchain: Toolchain, session: Session, label: str) -> str:
        from modelfarm.runtimes.site import site_files

        from .base_image import ensure_base_image
        from .building import build_image

        recipe = recipe_of(toolchain)
        _require_archive(toolchain)
        self._has_built = True
        for name in recipe.outside_images:
            ensure_base_image(self.engine, name, session, label)
        return build_image(self.engine, {**recipe.context(site_files()), **recipe.archive}, session, label)

    def execute(self, launch: Launch, folder: Path, session: Session) -> Exit:
        from .containers import run_container

        image, cache = recipe_of(launch.toolchain).tag, protocol.lasting_cache(launch, self)
        return run_container(self.engine, image, cache, launch, folder, session)

    def tidy(self, run: Run) -> None:
        from .building import remove_temporary_stages
        from .containers import remove_containers

        remove_containers(self.engine, run)
        if self._has_built:
            with locked(home() / "images.lock", wait=False) as no_build_is_running:
                if no_build_is_running:
                    remove_temporary_stages(self.engine)
