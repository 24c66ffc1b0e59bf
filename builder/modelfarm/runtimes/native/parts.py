"""The folders that a native toolchain is made of: a Python, and its own programs.

Each is either installed from locks under the farm's home, in a folder named by a digest, or already on the machine.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import yaml

from modelfarm.core.errors import FarmError
from modelfarm.core.files import replacing
from modelfarm.core.graph import Toolchain
from modelfarm.core.keys import digest_of
from modelfarm.core.paths import IMAGES, home
from modelfarm.runtimes import site
from modelfarm.store.hashes import Hashes

from .host import conda_platform, processor_features

PROVISION = (sys.executable, "-m", "provision")
FOLDER, SCRATCH = "{folder}", "{scratch}"
_LIST_PACKAGES = (
    "import sys, importlib.metadata as m;"
    "print(sys.version.split()[0], *sorted({f'{d.name}=={d.version}' for d in m.distributions()}), sep='\\n')"
)


@dataclass(frozen=True)
class Part:
    name: str
    contents: str  # all that decides what it does; this enters keys and manifests
    actions: dict[str, tuple[object, ...]] = field(default_factory=dict)  # what the user is told, and a command
    given: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)
    suited_to: str = ""  # a processor or a Python, which matters for where it can run but not for keys

    @cached_property
    def folder(self) -> Path:
        return self.given or home() / "environments" / f"{self.name}-{digest_of([self.contents, self.suited_to])[:12]}"


def provisioning_environment() -> dict[str, str]:
    caches = {"RATTLER_CACHE_DIR": str(home() / "packages/conda"), "UV_CACHE_DIR": str(home() / "packages/pypi")}
    trust = {"SSL_CERT_FILE": str(bundle)} if (bundle := site.ca_bundle()) else {}
    return {**os.environ, **site.mirrors(), **caches, **trust, "PYTHONPATH": str(IMAGES)}


def _conda_lock(name: str) -> Path:
    """The shipped lock. On a platform that has none, one is solved once and kept."""
    file = f"{name}.{conda_platform()}.lock"
    if (IMAGES / file).exists():
        return IMAGES / file
    specs = yaml.safe_load((IMAGES / Path(name).parts[0] / "packages.yaml").read_bytes())["conda"][name]
    lock = home() / "locks" / digest_of(specs)[:12] / Path(file).name
    if not lock.exists():
        with replacing(lock) as temporary:
            command = [*PROVISION, "solve-conda", str(temporary), conda_platform(), *specs]
            done = subprocess.run(command, env=provisioning_environment(), capture_output=True, text=True, check=False)
            if done.returncode:
                raise FarmError(
                    f"conda-forge has no {', '.join(specs)} for {conda_platform()}, or cannot be reached.\n"
                    "Use Docker, or point the toolchain at an installation of your own (`path` and --python)."
                )
    return lock


def _pins(lock: Path) -> str:
    pins = "\n".join(re.findall(r"^\w\S*==\S+", lock.read_text(), re.MULTILINE))
    return f"{pins}\n# their hashes: {digest_of(lock.read_text())}\n"


@cache
def locked_python(name: str) -> Part:
    conda, pypi = _conda_lock(name), IMAGES / f"{name}.txt"
    actions: dict[str, tuple[object, ...]] = {
        "installing Python": (*PROVISION, "conda", conda, FOLDER),
        "installing Python packages": (*PROVISION, "pypi", pypi, f"{FOLDER}/bin/python3", f"{FOLDER}/pypi"),
    }
    variables = {"PYTHON": f"{FOLDER}/bin/python3", "PYTHONPATH": f"{FOLDER}/pypi"}
    return Part("python", conda.read_text() + _pins(pypi), actions, variables=variables)


@cache
def locked_packages(lock: str, python: str) -> Part:
    """They come before those of the Python, so that toolchains share one torch."""
    base = locked_python(python).folder
    command = (*PROVISION, "pypi", IMAGES / lock, base / "bin/python3", FOLDER)
    return Part(
        Path(lock).stem,
        _pins(IMAGES / lock),
        {"installing Python packages": command},
        variables={"PYTHONPATH": FOLDER},
        suited_to=base.name,
    )


@cache
def given_python(name: str) -> Part:
    """Not resolved through links: a virtual environment's Python is one."""
    found = sys.executable if name == "current" else shutil.which(os.path.expanduser(name))
    if not found:
        raise FarmError(f"there is no Python at {name}.\nGive its path, or `current`.")
    # A step has another HOME, and so would miss packages that were installed with `pip install --user`.
    variables = {"PYTHON": os.path.abspath(found), "PYTHONUSERBASE": os.path.expanduser("~/.local")}
    variables |= {key: os.environ[key] for key in ("LD_LIBRARY_PATH", "PYTHONUSERBASE") if key in os.environ}
    listed = subprocess.run(
        [variables["PYTHON"], "-c", _LIST_PACKAGES], env=variables, cwd="/", capture_output=True, text=True, check=False
    )
    if listed.returncode:
        raise FarmError(f"{name} does not run as a current Python.\nGive one of version 3.10 or later.")
    return Part("python", listed.stdout, given=Path(found).parent, variables=variables)


@cache
def locked_programs(toolchain: Toolchain) -> Part:
    row, lock = toolchain.row, _conda_lock(toolchain.row["conda"])
    actions: dict[str, tuple[object, ...]] = {"installing programs": (*PROVISION, "conda", lock, FOLDER)}
    contents, suited_to = lock.read_text(), ""
    if source := row.get("source"):
        pin = (source["requirement"], source["sha256"], source["folder"])
        actions["unpacking sources"] = (*PROVISION, "source", *pin, f"{FOLDER}/src")
        contents += " ".join(pin) + "\n"
    if setup := row.get("native_setup", {}).get(conda_platform()):
        tools, script = _conda_lock(setup["tools"]), IMAGES / setup["script"]
        actions["installing compilers"] = (*PROVISION, "conda", tools, f"{SCRATCH}/tools")
        actions["compiling for this processor"] = ("sh", script, FOLDER)
        contents += tools.read_text() + script.read_text()
        suited_to = processor_features()
    return Part(toolchain.backend, contents, actions, variables={"PATH": f"{FOLDER}/bin"}, suited_to=suited_to)


def _expanded(pattern: str) -> Iterator[str]:
    """Braces, as a shell reads them."""
    if choice := re.search(r"\{([^}]*)\}", pattern):
        for word in choice.group(1).split(","):
            yield from _expanded(pattern[: choice.start()] + word + pattern[choice.end() :])
    else:
        yield pattern


@cache
def given_programs(toolchain: Toolchain) -> Part:
    if "path" not in toolchain.row:
        raise FarmError(
            f"{toolchain.name} needs a `path`.\nExtend it under `toolchains`, or pass the folder as --toolchain."
        )
    folder, variables = Path(toolchain.row["path"]), {}
    files = {p for pattern in toolchain.row["fingerprint"] for each in _expanded(pattern) for p in folder.glob(each)}
    for variable, candidates in toolchain.row["finds"].items():
        found = next(filter(Path.is_file, (folder / candidate for candidate in candidates)), None)
        if not found:
            raise FarmError(
                f"{folder} has none of {', '.join(candidates)}.\nName a built checkout or an installation's prefix."
            )
        variables[variable] = str(found.parent if variable == "PATH" else found)
        files.add(found)
    hashes = Hashes(home() / "hashes")
    contents = "".join(f"{p.relative_to(folder)} {hashes.sha256(p.resolve())}\n" for p in sorted(files) if p.is_file())
    return Part(toolchain.backend, contents, given=folder, variables=variables)
