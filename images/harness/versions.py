"""Package versions for a step's record."""

from __future__ import annotations

import sys
from contextlib import suppress

from .step import Step

if sys.version_info >= (3, 8):
    from importlib.metadata import PackageNotFoundError, version
else:
    from importlib_metadata import PackageNotFoundError, version


def record_packages(step: Step, *packages: str) -> None:
    """Those that the toolchain has."""
    for package in packages:
        with suppress(PackageNotFoundError):
            step.versions[package] = version(package)
