"""This host's certificate authorities and mirrors. They reach downloads, and never a key or a finished image."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import ssl
import subprocess
from pathlib import Path

_APT_NETWORK_OPTION = re.compile(r"Acquire::(Check-Date|ForceIPv[46]|Retries|https?::(Proxy|Timeout)(::\S+)?) ", re.I)


def _output(*command: str) -> list[str]:
    if not shutil.which(command[0]):
        return []
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()


def ca_bundle() -> Path | None:
    path = os.environ.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile
    return Path(path) if path and Path(path).is_file() else None


def apt_options() -> list[str]:
    return [line for line in _output("apt-config", "dump") if _APT_NETWORK_OPTION.match(line)]


def debian_mirror() -> str | None:
    """The mirror that the user names, or else the one that this host's own apt uses."""
    if named := os.environ.get("MODELFARM_DEBIAN_MIRROR"):
        return named
    targets = ("apt-get", "indextargets", "--format", "$(REPO_URI)")
    # Until the first `apt-get update`, apt does not know which of its sources is Debian's.
    used = _output(*targets, "Origin: Debian", "Label: Debian") or [
        uri for uri in _output(*targets, "--no-release-info", "Component: main") if uri.endswith("/debian/")
    ]
    return next((uri for uri in used if uri.startswith(("http://", "https://"))), None)


def mirrors() -> dict[str, str]:
    settings = {
        "DEBIAN_MIRROR": debian_mirror(),
        "CONDA_MIRROR": os.environ.get("MODELFARM_CONDA_MIRROR"),
        "PIP_INDEX_URL": os.environ.get("PIP_INDEX_URL"),
    }
    return {name: value for name, value in settings.items() if value}


def site_files() -> dict[str, bytes]:
    """The contents of a build context's `site` folder, which images/site/README describes."""
    bundle = ca_bundle()
    return {
        "ca.pem": bundle.read_bytes() if bundle else b"",
        "apt.conf": "".join(f"{option}\n" for option in apt_options()).encode(),
        "env": "".join(f"{name}={shlex.quote(value)}\n" for name, value in mirrors().items()).encode(),
    }
