"""Python packages through uv, from the index that PIP_INDEX_URL or uv's own variables name."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path

import uv


def _uv(*arguments: str, text: str = "") -> str:
    index = ["--default-index", url] if (url := os.environ.get("PIP_INDEX_URL")) else []
    command = [uv.find_uv_bin(), "pip", *arguments, *index, "--no-config", "--no-python-downloads"]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def solve(lock: str, python: str, provided: str, *requirements: str) -> None:
    """For that version of Python and later ones, on every platform. `provided` lists what the Python already has."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as excluded:
        print(*provided.split(), sep="\n", file=excluded, flush=True)
        options = ["--universal", "--generate-hashes", "--no-header", "--no-annotate", "--excludes", excluded.name]
        Path(lock).write_text(_uv("compile", "-", "--python-version", python, *options, text="\n".join(requirements)))


def install(lock: str, python: str, target: str) -> None:
    """`python` is an interpreter, or the version of one that is not there yet."""
    options = ["--require-hashes", "--no-deps", "--only-binary", ":all:"]
    options += ["--python", python] if "/" in python else ["--python", sys.executable, "--python-version", python]
    _uv("install", "-r", lock, "--target", target, *options)


def unpack_source(requirement: str, sha256: str, folder: str, target: str) -> None:
    """Take one folder out of a source distribution, and run nothing of it."""
    found = _uv("compile", "-", "--no-deps", "--format", "pylock.toml", "--python", sys.executable, text=requirement)
    (url,) = re.findall(r'sdist = \{ url = "([^"]+)"', found)
    with tempfile.TemporaryDirectory(dir=Path(target).parent) as staging:
        archive = Path(urllib.request.urlretrieve(url, Path(staging, "source.tar.gz"))[0])
        if hashlib.sha256(archive.read_bytes()).hexdigest() != sha256:
            sys.exit(f"{requirement} arrived with another checksum than its pin.")
        with tarfile.open(archive) as tar:
            tar.extractall(staging, (entry for entry in tar if f"/{folder}/" in entry.name and entry.isfile()))
        shutil.move(next(Path(staging).glob(f"*/{folder}")), target)
