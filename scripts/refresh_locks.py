"""refresh_locks.py [FOLDER ...]: solve the locks of those folders of images/, or of all, from their packages.yaml.

Afterwards update `expects` in each toolchains.yaml and the golden Dockerfiles (docs/development.md).
"""

from __future__ import annotations

import re
import sys
import tempfile
from datetime import timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path
from subprocess import check_output
from urllib.parse import unquote

import yaml

from modelfarm.core.paths import IMAGES
from modelfarm.runtimes.native.parts import PROVISION, provisioning_environment
from modelfarm.runtimes.site import site_files

BASE = "debian:forky-slim"
ARCHITECTURES = ("amd64", "arm64")
# Debian publishes every six hours, and the snapshot archive copies each index some time later.
SNAPSHOT_DELAY = timedelta(hours=5)
CONDA_PLATFORMS = ("linux-64",)

Pins = dict[str, tuple[str, str]]


def apt_solutions(architecture: str, wanted: dict[str, list[str]]) -> tuple[str, dict[str, Pins]]:
    """The index's snapshot id, and what apt would install into an empty system for each list of packages."""
    solve = "apt-get -qq -o Dir::State::status=/dev/null -o Acquire::ForceHash=SHA256 --no-install-recommends"
    script = [
        f"echo 'APT::Architecture {architecture}; APT::Architectures {{ {architecture}; }};' >/etc/apt/apt.conf.d/80",
        ". /recipe/site.sh",
        "grep -h ^Date: /var/lib/apt/lists/*_debian_dists_forky_InRelease",
        *(f"echo == {name}; {solve} --print-uris install '?essential' {' '.join(p)}" for name, p in wanted.items()),
    ]
    with tempfile.TemporaryDirectory() as site:
        for name, content in site_files().items():
            Path(site, name).write_bytes(content)
        mounts = [f"--volume={site}:/site:ro", f"--volume={IMAGES / 'debian'}:/recipe:ro"]
        output = check_output(
            ["docker", "run", "--rm", "--network=host", *mounts, BASE, "sh", "-ec", "\n".join(script)]
        )
    date, *sections = output.decode().split("== ")
    published = parsedate_to_datetime(date.removeprefix("Date:").strip())
    package = re.compile(r"' ([^_ ]+)_([^_ ]+)_\S+ \d+ SHA256:(\w+)")
    solutions = {
        section.split()[0]: {name: (unquote(version), sha256) for name, version, sha256 in package.findall(section)}
        for section in sections
    }
    return f"{published + SNAPSHOT_DELAY:%Y%m%dT%H%M%SZ}", solutions


def refresh_debian() -> None:
    locks = yaml.safe_load((IMAGES / "debian/packages.yaml").read_text())
    wanted = {"essential": ["apt"]}
    for name, lock in locks.items():
        wanted[name] = wanted[lock.get("parent", "essential")] + lock["packages"]
    for architecture in ARCHITECTURES:
        snapshot, solved = apt_solutions(architecture, wanted)
        for name, lock in locks.items():
            lines = [
                f"{package} {version} {sha256}" + (" essential" if package in solved["essential"] else "")
                for package, (version, sha256) in sorted(solved[name].items())
                if package not in solved.get(lock.get("parent"), {})
            ]
            text = "\n".join([f"# snapshot {snapshot}", *lines, ""])
            (IMAGES / f"debian/locks/{name}.{architecture}.lock").write_text(text)


def refresh_packages(folder: str) -> None:
    locks = yaml.safe_load((IMAGES / folder / "packages.yaml").read_text())
    for name, specs in locks.get("conda", {}).items():
        for platform in CONDA_PLATFORMS:
            lock = IMAGES / f"{name}.{platform}.lock"
            check_output([*PROVISION, "solve-conda", lock, platform, *specs], env=provisioning_environment())
    for name, wanted in locks.get("pypi", {}).items():
        python, provided = wanted.get("python", "3.13"), " ".join(wanted.get("provided", ()))
        command = [*PROVISION, "solve-pypi", IMAGES / name, python, provided, *wanted["requirements"]]
        check_output(command, env=provisioning_environment())


if __name__ == "__main__":
    for chosen in sys.argv[1:] or sorted(path.parent.name for path in IMAGES.glob("*/packages.yaml")):
        if chosen == "debian":
            refresh_debian()
        else:
            refresh_packages(chosen)
