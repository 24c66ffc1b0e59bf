"""This machine's GPUs, and their leases between builds."""

from __future__ import annotations

import csv
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from modelfarm.core.files import locked
from modelfarm.core.gpus import Gpu, architecture_of
from modelfarm.core.paths import home
from modelfarm.core.units import MIB

_FIELDS = ("index", "uuid", "name", "memory.total", "driver_version")
_PATIENCE_SECONDS = 60


def _is_visible(index: str, uuid: str) -> bool:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    words = [word.strip() for word in (listed or "").split(",")]
    return listed is None or any(word == index or (word.startswith("GPU-") and uuid.startswith(word)) for word in words)


def _query(*fields: str) -> list[dict[str, str]]:
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, check=False, timeout=_PATIENCE_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = csv.reader(listed.splitlines(), skipinitialspace=True)
    return [dict(zip(fields, row, strict=True)) for row in rows if len(row) == len(fields)]


@cache
def detected_gpus() -> tuple[Gpu, ...]:
    """Those that nvidia-smi lists and CUDA_VISIBLE_DEVICES allows."""
    gpus = []
    # Drivers of TensorRT 7's time refuse a query for the compute capability.
    for row in _query(*_FIELDS, "compute_cap") or _query(*_FIELDS):
        digits, driver = row.get("compute_cap", "").replace(".", ""), row["driver_version"].partition(".")[0]
        architecture = int(digits) if digits.isdecimal() else architecture_of(row["name"])
        if architecture and driver.isdecimal() and _is_visible(row["index"], row["uuid"]):
            size = row["memory.total"]  # a GPU that shares the host's memory reports none
            gpus.append(
                Gpu(row["uuid"], row["name"], architecture, int(size) * MIB if size.isdecimal() else 0, int(driver))
            )
    return tuple(gpus)


@contextmanager
def leased(gpus: Iterable[Gpu]) -> Iterator[None]:
    """Waits for other builds: an engine is tuned by timing kernels, which a second user of the GPU would spoil."""
    with ExitStack() as leases:
        for uuid in sorted(gpu.uuid for gpu in gpus):
            leases.enter_context(locked(home() / "gpus" / uuid))
        yield
