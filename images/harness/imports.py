"""Start-up time."""

from __future__ import annotations

import contextlib
import gc
from typing import Iterator


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Importing torch and transformers makes a million objects that never die, which the collector keeps rescanning."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
