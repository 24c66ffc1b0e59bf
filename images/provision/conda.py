"""conda-forge locks. CONDA_MIRROR names a mirror of that channel.

Each line of a lock is `subdir/name-version-build.suffix sha256`, then `python` for a pure Python package.
"""

from __future__ import annotations

import asyncio
import os
from pathlib import Path

import rattler

_OLDEST_GLIBC = "2.28"


def _channel() -> str:
    return (os.environ.get("CONDA_MIRROR") or rattler.Channel("conda-forge").base_url).rstrip("/")


def solve(lock: str, platform: str, *specs: str) -> None:
    """For the oldest supported system of that platform, and with no GPU."""
    linux = {"__linux": "4.18", "__glibc": _OLDEST_GLIBC}
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in {"__unix": "0", **(linux if platform.startswith("linux") else {"__osx": "13.0"})}.items()
    ]
    subdirs = [rattler.Subdir(platform), rattler.Subdir("noarch")]
    records = asyncio.run(rattler.solve([_channel()], specs, platforms=subdirs, virtual_packages=system))
    Path(lock).write_text("".join(_line(record) for record in sorted(records, key=lambda record: record.file_name)))


def _line(record: rattler.RepoDataRecord) -> str:
    kind = " python" if record.noarch.python else ""
    return f"{record.subdir}/{record.file_name} {(record.sha256 or b'').hex()}{kind}\n"


def _record(line: str, channel: str) -> rattler.RepoDataRecord:
    path, sha256, *kind = line.split()
    subdir, file = path.split("/")
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(
        name,
        version,
        rattler.BuildString(build),
        0,
        subdir,
        noarch="python" if kind else None,
        sha256=bytes.fromhex(sha256),
    )
    return rattler.RepoDataRecord(package, file, f"{channel}/{path}", channel)


def install(lock: str, prefix: str) -> None:
    channel = _channel()
    records = [_record(line, channel) for line in Path(lock).read_text().splitlines()]
    asyncio.run(rattler.install(records, prefix, show_progress=False, execute_link_scripts=False))
    # These notes hold the mirror's address, which may include a password.
    for note in Path(prefix).glob("conda-meta/*"):
        note.unlink()
