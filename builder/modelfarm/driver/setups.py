"""The runtime and toolchains that built an artifact: what its manifest says of them, and having them again.

A user's own toolchain, like --python, can name any program, and its settings hold paths and perhaps secrets. So a
manifest has only their harmless part, and a digest under which the farm's home keeps the whole. A stranger's manifest
thus never chooses what runs here.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelfarm.core.errors import UsageError
from modelfarm.core.events import Events
from modelfarm.core.files import read_json, replacing, write_text
from modelfarm.core.graph import Toolchain
from modelfarm.core.keys import digest_of
from modelfarm.core.paths import home
from modelfarm.matrix.entries import ToolchainEntry
from modelfarm.runtimes.base import Runtime
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.runtimes.native.runtime import NativeRuntime
from modelfarm.store.artifact import Manifest
from modelfarm.toolchains.table import derive, shipped_toolchains

_PATHS = ("path", "python", "archive")
_SECRET_NAME = re.compile(r"TOKEN|KEY|SECRET|PASS|CRED|AUTH", re.IGNORECASE)
_PLAIN_VALUE = re.compile(r"[\w.,+-]{0,12}")


def _settings(toolchain: Toolchain) -> dict[str, Any]:
    """Of a derived toolchain, as its matrix gave them."""
    row, base = toolchain.row, shipped_toolchains()[toolchain.row["extends"]].row
    own = {key: str(row[key]) for key in ToolchainEntry.model_fields if row.get(key) not in (None, base.get(key))}
    return own | {"env": dict(sorted(row["env"].items() - base.get("env", {}).items()))}


def public_settings(toolchain: Toolchain) -> dict[str, Any] | None:
    if "extends" not in toolchain.row:
        return None
    settings = _settings(toolchain)
    env = {
        name: value if _PLAIN_VALUE.fullmatch(value) and not _SECRET_NAME.search(name) else None
        for name, value in settings["env"].items()
    }
    return {key: None if key in _PATHS else value for key, value in settings.items()} | {"env": env}


def _kept(digest: str) -> Path:
    return home() / "setups" / f"{digest}.json"


def keep_own_setup(runtime: Runtime, toolchains: Iterable[Toolchain]) -> str | None:
    """Returns the digest for the manifest, or None if all is as shipped."""
    python = runtime.python if isinstance(runtime, NativeRuntime) else None
    if python and python != "current":
        python = os.path.abspath(shutil.which(os.path.expanduser(python)) or python)
    own = {toolchain.name: _settings(toolchain) for toolchain in toolchains if "extends" in toolchain.row}
    if not own and not python:
        return None
    setup = {"python": python, "toolchains": own}
    if not _kept(digest := digest_of(setup)[:32]).exists():
        with replacing(_kept(digest)) as temporary:
            temporary.touch(0o600)
            temporary.write_text(json.dumps(setup))
    return digest


def _mark(files: Iterable[str], serving: object) -> Path:
    return home() / "setups" / "built" / digest_of([sorted(files), serving])[:32]


def note_built_here(manifest: Mapping[str, Any]) -> None:
    mark = _mark((file["sha256"] for file in manifest["files"]), manifest["artifact"].get("serving"))
    if not mark.exists():
        write_text(mark, "")


def was_built_here(manifest: Manifest) -> bool:
    """Whether this user's farm has exported these very files, with this command for serving them."""
    return _mark((file.sha256 for file in manifest.files), manifest.artifact.model_dump().get("serving")).exists()


@dataclass(frozen=True)
class Setup:
    runtime: Runtime
    toolchain: Toolchain  # the cell's own
    own: Mapping[str, Mapping[str, Any]]  # the `toolchains` section of a matrix that defines it

    def differences(self, manifest: Manifest) -> list[str]:
        """How its toolchain is not the very one that the manifest records."""
        then, now = manifest.toolchains[self.toolchain.name], self.runtime.identity(self.toolchain)
        for part in ("runtime", "platform"):
            if getattr(then, part) != now[part]:
                return [f"it was built in the {part} {getattr(then, part)}, and this is {now[part]}"]
        return [f"the toolchain {self.toolchain.name} has changed since"] if then.recipe != now["recipe"] else []


def toolchain_name(manifest: Manifest) -> str:
    """Early manifests name it only in their steps."""
    makers = [step.toolchain for step in manifest.steps if not step.task.startswith("reference.")]
    name = manifest.toolchain or (makers[-1] if makers else "")
    if name not in manifest.toolchains:
        raise UsageError("its manifest does not say which toolchain built it.\nBuild it again.")
    return name


def _unknown(name: str, settings: Mapping[str, Any] | None) -> UsageError:
    if not settings:
        return UsageError(f"it was built with {name}, which this modelfarm does not have.\nBuild it again, or upgrade.")
    return UsageError(
        f"it was built with a toolchain of its builder's own, which this machine has never used: "
        f"{name}: {json.dumps(settings)}\n"
        "If you trust that, put it under `toolchains` in a matrix, fill in each null, and build that matrix."
    )


def _runtime(then: str, asked: str | None, python: str | None, toolchain: Toolchain, events: Events) -> Runtime | None:
    """None stands for the native one."""
    if asked == "docker" and python:
        raise UsageError("--python has no effect in a container.\nLeave out --runtime docker.")
    if python or (asked or then) != "docker":
        return None
    docker = DockerRuntime()
    if not asked and "native" in toolchain.row["runtimes"] and (absence := docker.absence()):
        events.noticed(f"Using the native runtime, since {absence}")
        return None
    return docker


def setup_of(
    manifest: Manifest,
    events: Events,
    runtime: str | None = None,
    python: str | None = None,
    may_run_model_code: bool = False,
    defined: Mapping[str, Toolchain] = {},
) -> Setup:
    """As it was built, or in Docker if that was elsewhere, unless `runtime` or `python` is given.

    `defined` has toolchains that the user vouches for.

    The toolchain may not run in that runtime: ask `runtime.obstacle`.
    """
    name = toolchain_name(manifest)
    kept = (read_json(_kept(manifest.own_setup)) if manifest.own_setup else None) or {}
    toolchain = shipped_toolchains().get(name) or defined.get(name)
    if not toolchain:
        settings = dict(kept.get("toolchains", {}).get(name, {}))
        if not (base := shipped_toolchains().get(settings.pop("extends", ""))):
            raise _unknown(name, manifest.toolchains[name].settings)
        if "archive" in settings:
            settings["archive"] = Path(settings["archive"])
        toolchain = derive(name, base, settings)
    # A stranger's word must not switch the sandbox off.
    may_be_native = was_built_here(manifest) or "docker" not in toolchain.row["runtimes"]
    chosen = _runtime(
        manifest.toolchains[name].runtime if may_be_native else "docker", runtime, python, toolchain, events
    )
    own = {name: _settings(toolchain)} if "extends" in toolchain.row else {}
    return Setup(chosen or NativeRuntime(python or kept.get("python"), may_run_model_code), toolchain, own)
