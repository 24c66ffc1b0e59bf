"""`modelfarm images`."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from modelfarm.core.errors import FarmError, UsageError
from modelfarm.core.events import Events
from modelfarm.core.graph import Toolchain
from modelfarm.core.suggest import suggestion
from modelfarm.driver.background import Background, opening_session
from modelfarm.driver.build import install_label
from modelfarm.driver.obstacles import licence_obstacle
from modelfarm.runtimes.base import Runtime, Session
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.toolchains.recipe import recipe_of
from modelfarm.toolchains.table import shipped_toolchains

from .progress import showing_progress
from .table import table
from .wiring import read_matrix, runtime_from, store_from


def _chosen(arguments: Namespace, runtime: Runtime) -> list[Toolchain]:
    matrix = read_matrix(arguments.matrix, runtime) if arguments.matrix else None
    known = matrix.toolchains if matrix else shipped_toolchains()
    for name in arguments.names:
        if name not in known:
            raise UsageError(f"there is no toolchain `{name}`.\n{suggestion(name, known)}")
    chosen = [known[name] for name in arguments.names]
    if not chosen and matrix:
        chosen = [*dict.fromkeys(request.toolchain for request in matrix.requests), known["reference"]]
    if not chosen:
        wanted = {"list": "", "render": "runtimes", "build": "default_in"}[arguments.action]
        chosen = [t for t in known.values() if not wanted or runtime.name in t.row.get(wanted, ())]
        chosen = [t for t in chosen if arguments.action != "build" or "licence" not in t.row]
    accepted = arguments.accept_nvidia_licence or bool(matrix and matrix.accepts_nvidia_licence)
    for toolchain in chosen:
        if arguments.action != "list" and runtime.name not in toolchain.row["runtimes"]:
            raise UsageError(runtime.obstacle(toolchain))
        if arguments.action == "build" and (obstacle := licence_obstacle(toolchain, accepted)):
            raise UsageError(obstacle)
    return chosen


def _list(arguments: Namespace, events: Events) -> None:
    runtime, listed = runtime_from(arguments, events), []
    for toolchain in _chosen(arguments, runtime):
        row, installed = toolchain.row, False
        with suppress(FarmError):
            installed = not runtime.obstacle(toolchain) and bool(runtime.installed(toolchain))
        image = recipe_of(toolchain).tag if "docker" in row["runtimes"] else None
        described = {key: row[key] for key in ("runtimes", "proven", "summary")}
        listed.append({"name": toolchain.name, "installed": installed, "image": image, **described})
    if arguments.json:
        print(json.dumps({"runtime": runtime.name, "toolchains": listed}, indent=2))
        return
    rows = [[t["name"], ", ".join(t["runtimes"]), t["proven"], "yes" * t["installed"], t["summary"]] for t in listed]
    print(table(["toolchain", "runtimes", "proven", f"ready in {runtime.name}", "what it is"], rows))


def _render(arguments: Namespace, events: Events) -> None:
    for toolchain in _chosen(arguments, DockerRuntime()):
        recipe, folder = recipe_of(toolchain), arguments.out / toolchain.name
        for name, content in recipe.context({}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        print(folder / "Dockerfile")


def _in_session(
    arguments: Namespace, runtime: Runtime, events: Events, jobs: dict[str, Callable[[Session, str], None]]
) -> None:
    errors = []
    with opening_session(store_from(arguments), runtime, events) as session:
        background = Background(session)
        for label, work in jobs.items():
            session.log(label).write_bytes(b"")
            background.start(None, label, partial(work, session, label))
            if error := background.next().error:
                errors.append(f"{label}: {error}\nLog: {session.log(label)}")
    if errors:
        raise FarmError("\n".join(errors))


def _build(arguments: Namespace, events: Events) -> None:
    runtime = runtime_from(arguments, events)
    _in_session(
        arguments, runtime, events, {install_label(t): partial(runtime.install, t) for t in _chosen(arguments, runtime)}
    )


def _base(arguments: Namespace, events: Events) -> None:
    from modelfarm.runtimes.docker.base_image import ensure_base_image

    runtime, name = DockerRuntime(), recipe_of(shipped_toolchains()["reference"]).base_image
    _in_session(arguments, runtime, events, {f"base image {name}": partial(ensure_base_image, runtime.engine, name)})


def run(arguments: Namespace) -> int:
    with showing_progress() as events:
        {"list": _list, "render": _render, "build": _build, "base": _base}[arguments.action](arguments, events)
    return 0
