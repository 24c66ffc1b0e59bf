"""Child processes in groups of their own, held to a memory limit and a deadline."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from modelfarm.runtimes.base import SECONDS_BETWEEN_LOOKS, Exit


def _private_memory(pid: int) -> int:
    """Of a process and its descendants, without mapped files, which the system can drop."""
    import psutil

    total = 0
    with suppress(psutil.Error):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            with suppress(psutil.Error):
                usage = process.memory_info()
                total += usage.rss - usage.shared if hasattr(usage, "shared") else process.memory_full_info().uss
    return total


class Processes:
    def __init__(self) -> None:
        self._groups: set[int] = set()

    def run(
        self,
        command: Sequence[object],
        consume: Callable[[Iterable[bytes]], None],
        cancelled: threading.Event,
        memory: float = float("inf"),
        timeout: float = float("inf"),
        seconds_between_looks: float = SECONDS_BETWEEN_LOOKS,
        **options: Any,
    ) -> Exit:
        """`consume` is given the output as it comes. Nothing that the command started outlives it."""
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        with subprocess.Popen([str(word) for word in command], start_new_session=True, **options) as process:
            assert process.stdout
            self._groups.add(process.pid)
            chunks = iter(partial(os.read, process.stdout.fileno(), 1 << 16), b"")
            reader = threading.Thread(target=consume, args=[chunks], daemon=True)
            reader.start()
            deadline, looks_over_limit = time.monotonic() + timeout, 0
            try:
                # Two looks in a row: between fork and exec, a child counts its parent's memory again.
                while looks_over_limit < 2 and time.monotonic() < deadline and not cancelled.is_set():
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(seconds_between_looks)
                        break
                    looks_over_limit = looks_over_limit + 1 if _private_memory(process.pid) > memory else 0
            finally:
                self._end(process.pid)
            reader.join(timeout=5)
            return Exit(process.wait(), out_of_memory=looks_over_limit == 2)

    def _end(self, group: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
        self._groups.discard(group)

    def end_all(self) -> None:
        for group in list(self._groups):
            self._end(group)
