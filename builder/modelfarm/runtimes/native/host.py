"""What this machine is, and how much of it this process may use."""

from __future__ import annotations

import math
import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

from modelfarm.runtimes.base import Resources

_CGROUP = Path("/sys/fs/cgroup")


def conda_platform() -> str:
    machine = platform.machine().replace("x86_64", "64")
    return f"{'osx' if sys.platform == 'darwin' else sys.platform}-{machine}"


def processor_features() -> str:
    with suppress(OSError):
        if found := re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found.group(1)
    return platform.processor()


def _numbers(*files: str) -> list[int]:
    """Empty if a file is absent or says `max`."""
    with suppress(OSError, ValueError):
        return [int(word) for file in files for word in (_CGROUP / file).read_text().split()]
    return []


def capacity() -> Resources:
    """A rented machine is often a container, which sees all of its host's memory and cores but may not use them."""
    import psutil

    memory = min([psutil.virtual_memory().total, *_numbers("memory.max"), *_numbers("memory/memory.limit_in_bytes")])
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    if quota and quota[0] > 0:
        cpus = min(cpus, math.ceil(quota[0] / quota[1]))
    return Resources(memory, cpus)
