"""Progress on standard error: live bars on a terminal, plain lines elsewhere."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from modelfarm.core.events import Events
from modelfarm.core.units import show_seconds

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_SECONDS_BETWEEN_LINES = 15


def harmless(text: str) -> str:
    """Model files and converters choose some of what is printed, and must not drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


class PlainLines(Events):
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._last_line: dict[str, float] = {}
        self._noticed: set[str] = set()

    def _say(self, line: str) -> None:
        with self._lock:
            print(harmless(line), file=sys.stderr, flush=True)

    def started(self, label: str) -> None:
        self._last_line[label] = time.monotonic()
        self._say(f"start   {label}")

    def progressed(self, label: str, fraction: float | None, activity: str) -> None:
        if time.monotonic() - self._last_line.get(label, 0) > _SECONDS_BETWEEN_LINES:
            self._last_line[label] = time.monotonic()
            self._say(f"{'' if fraction is None else f'{fraction:.0%}':>4}    {label}: {activity[:80]}")

    def finished(self, label: str, seconds: float, failed: bool) -> None:
        self._say(f"{'FAILED' if failed else 'done':<7} {label} ({show_seconds(seconds)})")

    def noticed(self, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            self._say(message)

    def close(self) -> None: ...


class LiveBars(PlainLines):
    def __init__(self) -> None:
        super().__init__()
        self._bars: dict[str, TaskID] = {}

    @cached_property
    def _display(self) -> Progress:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
        from rich.table import Column

        def text(template: str, ratio: int, style: str = "none") -> TextColumn:
            return TextColumn(template, style, markup=False, table_column=Column(no_wrap=True, ratio=ratio))

        columns = (
            text("{task.description}", 4),
            BarColumn(16),
            TimeElapsedColumn(),
            text("{task.fields[now]}", 3, "dim"),
        )
        display = Progress(SpinnerColumn(), *columns, console=Console(stderr=True), transient=True, expand=True)
        display.start()
        return display

    def started(self, label: str) -> None:
        with self._lock:
            self._bars[label] = self._display.add_task(harmless(label), total=None, now="")

    def progressed(self, label: str, fraction: float | None, activity: str) -> None:
        with self._lock:
            if label in self._bars:
                total = None if fraction is None else 1
                self._display.update(self._bars[label], total=total, completed=fraction, now=harmless(activity))

    def finished(self, label: str, seconds: float, failed: bool) -> None:
        with self._lock:
            if label in self._bars:
                self._display.remove_task(self._bars.pop(label))
        super().finished(label, seconds, failed)

    def close(self) -> None:
        if "_display" in vars(self):
            self._display.stop()


@contextmanager
def showing_progress() -> Iterator[Events]:
    events = LiveBars() if sys.stderr.isatty() and not os.environ.get("CI") else PlainLines()
    try:
        yield events
    finally:
        events.close()
