"""Background guards of a step: its memory, its deadline and its builder's life."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import resource
import signal
import sys
import threading
import time
from pathlib import Path


def _anonymous_bytes(pid: str, of_parent: int = 0) -> int:
    """Of a process and its descendants. Mapped files are left out: the kernel can drop them."""
    total = 0
    with contextlib.suppress(OSError):
        found = re.search(r"RssAnon:\s+(\d+)", Path("/proc", pid, "status").read_text())
        own = int(found.group(1)) * 1024 if found else 0
        total = own if own != of_parent else 0  # between vfork and exec, a child is its parent's memory
        for children in Path("/proc", pid, "task").glob("*/children"):
            total += sum(_anonymous_bytes(child, own) for child in children.read_text().split())
    return total


class MemoryMeter:
    def __init__(self) -> None:
        self._anonymous = 0
        threading.Thread(target=self._sample, daemon=True).start()

    def _sample(self) -> None:
        while True:
            self._anonymous = max(self._anonymous, _anonymous_bytes(str(os.getpid())))
            time.sleep(0.1)

    def peaks(self) -> dict[str, int]:
        resident = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return {"anonymous": self._anonymous, "resident": resident * (1 if sys.platform == "darwin" else 1024)}


def _end_everything() -> None:
    if os.getpid() != 1 and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def end_with_builder(lock: str, timeout: float) -> None:
    """The builder holds `lock` while it lives. If it is killed, nobody else would stop this step."""
    descriptor = os.open(lock, os.O_RDONLY)

    def wait_for_release() -> None:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        _end_everything()

    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        threading.Thread(target=wait_for_release, daemon=True).start()
    except OSError:
        pass
    # Locks do not cross into a virtual machine. There, only the deadline is left.
    os.set_inheritable(descriptor, False)
    deadline = threading.Timer(timeout, _end_everything)
    deadline.daemon = True
    deadline.start()
