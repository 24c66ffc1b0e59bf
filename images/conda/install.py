"""install.py LOCK PREFIX: install a conda-forge lock. CONDA_MIRROR names a mirror of that channel."""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

import rattler


def read_lock(lock: Path, channel: str) -> list[rattler.RepoDataRecord]:
    """Each line is `subdir/name-version-build.suffix sha256`, then `python` for a pure Python package."""
    records = []
    for line in lock.read_text().splitlines():
        if line.startswith("#"):
            continue
        path, sha256, *kind = line.split()
        subdir, file = path.split("/")
        name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
        package = rattler.PackageRecord(
            name, version, build, 0, subdir, noarch="python" if kind else None, sha256=bytes.fromhex(sha256)
        )
        records.append(rattler.RepoDataRecord(package, file, f"{channel}/{path}", channel))
    return records


def install(lock: Path, prefix: Path) -> None:
    channel = (os.environ.get("CONDA_MIRROR") or rattler.Channel("conda-forge").base_url).rstrip("/")
    records = read_lock(lock, channel)
    asyncio.run(rattler.install(records, prefix, show_progress=False, execute_link_scripts=False))
    # These notes hold the mirror's address, which may include a password.
    for note in prefix.glob("conda-meta/*"):
        note.unlink()


if __name__ == "__main__":
    install(Path(sys.argv[1]), Path(sys.argv[2]))
    sys.stdout.flush()
    os._exit(0)  # rattler's threads can crash the interpreter while it shuts down
