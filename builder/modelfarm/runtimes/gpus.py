"""This machine's GPUs, and their leases between builds."""

from __future__ import annotations

import csv
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from modelfarm.core.files import locked
from modelfarm.core.gpus import Gpu
from modelfarm.core.paths import home
from modelfarm.core.units import MIB

_QUERY = ("--query-gpu=index,uuid,name,compute_cap,memory.total,driver_version", "--format=csv,noheader,nounits")


def _is_visible(index: str, uuid: str) -> bool:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    words = [word.strip() for word in (listed or "").split(",")]
    return listed is None or any(word == index or (word.startswith("GPU-") and uuid.startswith(word)) for word in words)


@cache
def detected_gpus() -> tuple[Gpu, ...]:
    """Those that nvidia-smi lists and CUDA_VISIBLE_DEVICES allows."""
    if not shutil.which("nvidia-smi"):
        return ()
    listed = subprocess.run(["nvidia-smi", *_QUERY], capture_output=True, text=True, check=False)
    rows = csv.reader(listed.stdout.splitlines(), skipinitialspace=True)
    return tuple(
        # A GPU that shares the host's memory reports none.
        Gpu(uuid, name, int(ability.replace(".", "")), int(size) * MIB if size.isdecimal() else 0, int(driver[:3]))
        for index, uuid, name, ability, size, driver in (row for row in rows if len(row) == 6)
        if _is_visible(index, uuid) and ability.replace(".", "").isdecimal()
    )


@contextmanager
def leased(gpus: Iterable[Gpu]) -> Iterator[None]:
    """Waits for other builds: an engine is tuned by timing kernels, which a second user of the GPU would spoil."""
    with ExitStack() as leases:
        for uuid in sorted(gpu.uuid for gpu in gpus):
            leases.enter_context(locked(home() / "gpus" / uuid))
        yield
