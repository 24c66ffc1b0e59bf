"""python -m provision ACTION ARGUMENT...: install pinned packages, into an image or for the native runtime."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from . import conda, pypi

ACTIONS: dict[str, Callable[..., None]] = {
    "conda": conda.install,
    "pypi": pypi.install,
    "source": pypi.unpack_source,
    "solve-conda": conda.solve,
    "solve-pypi": pypi.solve,
}

ACTIONS[sys.argv[1]](*sys.argv[2:])
sys.stdout.flush()
os._exit(0)  # rattler's threads can crash the interpreter while it shuts down
