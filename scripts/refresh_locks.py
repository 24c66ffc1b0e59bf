"""refresh_locks.py [debian] [conda]: solve the locks under images/ again from their packages.yaml.

Afterwards update `expects` in each toolchains.yaml and the golden Dockerfiles (docs/development.md).
"""

from __future__ import annotations

import asyncio
import re
import sys
import tempfile
from datetime import timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path
from subprocess import check_output
from urllib.parse import unquote

import rattler
import yaml

IMAGES = Path(__file__).resolve().parents[1] / "images"
BASE = "debian:forky-slim"
ARCHITECTURES = ("amd64", "arm64")
# Debian publishes every six hours, and the snapshot archive copies each index some time later.
SNAPSHOT_DELAY = timedelta(hours=5)
OLDEST_GLIBC = "2.28"

Pins = dict[str, tuple[str, str]]


def apt_solutions(architecture: str, wanted: dict[str, list[str]]) -> tuple[str, dict[str, Pins]]:
    """The index's snapshot id, and what apt would install into an empty system for each list of packages."""
    from modelfarm.runtimes.site import site_files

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


def refresh_conda() -> None:
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in (("__unix", "0"), ("__linux", "4.18"), ("__glibc", OLDEST_GLIBC))
    ]
    for name, lock in yaml.safe_load((IMAGES / "conda/packages.yaml").read_text()).items():
        for platform in lock["platforms"]:
            records = asyncio.run(
                rattler.solve(["conda-forge"], lock["specs"], platforms=[platform, "noarch"], virtual_packages=system)
            )
            lines = [
                f"{r.subdir}/{r.file_name} {(r.sha256 or b'').hex()}" + (" python" if r.noarch.python else "")
                for r in sorted(records, key=lambda record: record.file_name)
            ]
            (IMAGES / f"{name}.{platform}.lock").write_text("\n".join([*lines, ""]))


if __name__ == "__main__":
    refreshers = {"debian": refresh_debian, "conda": refresh_conda}
    for kind in sys.argv[1:] or refreshers:
        refreshers[kind]()
