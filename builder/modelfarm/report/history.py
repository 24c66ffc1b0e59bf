"""What manifests cannot say: which cells were not built and why, and when each step ran. It is kept in --out."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from modelfarm.core.events import Events
from modelfarm.core.files import read_json
from modelfarm.driver.build import CellResult

HISTORY = ".modelfarm.report.json"
_LOG_BYTES = 12 << 10
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


@dataclass(frozen=True)
class Span:
    label: str
    start: float  # seconds after the first one's
    seconds: float
    failed: bool


@dataclass(frozen=True)
class Failure:
    status: str  # failed or skipped
    error: str
    log: str
    was_planned: bool


class Timeline(Events):
    """Notes the steps, and passes everything on."""

    def __init__(self, listener: Events) -> None:
        self._listener = listener
        self._ended: list[tuple[float, str, float, bool]] = []

    def started(self, label: str) -> None:
        self._listener.started(label)

    def progressed(self, label: str, fraction: float | None, activity: str) -> None:
        self._listener.progressed(label, fraction, activity)

    def finished(self, label: str, seconds: float, failed: bool) -> None:
        self._ended.append((time.monotonic() - seconds, label, seconds, failed))
        self._listener.finished(label, seconds, failed)

    def noticed(self, message: str) -> None:
        self._listener.noticed(message)

    def spans(self) -> list[Span]:
        ended = sorted(self._ended)
        return [Span(label, round(at - ended[0][0], 2), round(took, 2), failed) for at, label, took, failed in ended]


def _end_of(log: Path) -> str:
    with log.open("rb") as file:
        start = file.seek(max(0, log.stat().st_size - _LOG_BYTES))
        text = _COLOURS.sub("", file.read().decode(errors="replace"))
    return ("…\n" + text.split("\n", 1)[-1] if start else text).strip()


def _failure(result: CellResult, logs: Path) -> Failure:
    """A step chooses some of its error's words, so only a file among the store's logs is read."""
    error = result.error or ""
    message, _, named = error.rpartition("\nLog: ")
    has_log = message and Path(named).parent == logs and Path(named).is_file()
    log = _end_of(Path(named)) if has_log else ""
    return Failure(result.status, error, log, bool(result.cell.artifact))


@dataclass(frozen=True)
class History:
    failures: dict[str, Failure] = field(default_factory=dict)  # by cell
    spans: list[Span] = field(default_factory=list)  # of the last build that ran a step
    ended: str = ""

    @classmethod
    def read(cls, out: Path) -> History:
        """A damaged file is no history."""
        data = read_json(out / HISTORY)
        try:
            failures = {
                cell: Failure(str(f["status"]), str(f["error"]), str(f["log"]), bool(f["was_planned"]))
                for cell, f in data["failures"].items()
            }
            spans = [Span(str(s["label"]), float(s["start"]), float(s["seconds"]), s["failed"]) for s in data["spans"]]
            return cls(failures, spans, str(data["ended"]))
        except (KeyError, TypeError, ValueError, AttributeError):
            return cls()

    def after(self, results: Sequence[CellResult], spans: list[Span], logs: Path) -> History:
        """A failure stays until its cell is built. One that had no steps, as after a misspelt name, lasts one build."""
        asked = {result.cell.id for result in results}
        failures = {cell: old for cell, old in self.failures.items() if cell not in asked and old.was_planned}
        failures |= {result.cell.id: _failure(result, logs) for result in results if result.error}
        if not spans:
            return History(failures, self.spans, self.ended)
        return History(failures, spans, time.strftime("%Y-%m-%d %H:%M %Z"))

    def to_json(self) -> dict[str, object]:
        return asdict(self)
