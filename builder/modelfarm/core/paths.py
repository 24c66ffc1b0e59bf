from __future__ import annotations

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_CHECKOUT_IMAGES = _PACKAGE.parents[1] / "images"
# The wheel carries images/ inside the package; a checkout has it at the top.
IMAGES = _PACKAGE / "images" if (_PACKAGE / "images").is_dir() else _CHECKOUT_IMAGES


def home() -> Path:
    """The farm's own folder, for what outlives any one store: task code and compiled kernels."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("MODELFARM_HOME") or Path(cache, "modelfarm")).resolve()


def default_store() -> Path:
    return Path(os.environ.get("MODELFARM_STORE") or home() / "store")
