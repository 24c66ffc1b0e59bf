"""Put the report into --out, never over a file that is someone else's, and only if it would change."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from modelfarm import __version__
from modelfarm.core.errors import FarmError
from modelfarm.core.files import write_json, write_text
from modelfarm.core.keys import digest_of
from modelfarm.driver.build import CellResult
from modelfarm.driver.job import Job
from modelfarm.store.artifact import MANIFEST, cell_folders

from .history import HISTORY, History, Span

HTML, MARKDOWN = "report.html", "report.md"
_SEAL = re.compile(rb"<!-- modelfarm report (\w*):(\w+) -->\n\Z")


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _made_from(path: Path) -> str | None:
    """None unless the file is as we wrote it."""
    content = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    seal = _SEAL.search(content, max(0, len(content) - 100))
    return seal[1].decode() if seal and seal[2].decode() == _checksum(content[: seal.start()]) else None


def write_page(path: Path, text: str, state: str = "") -> None:
    if os.path.lexists(path) and _made_from(path) is None:
        raise FarmError(
            f"{path} is left as it is, since modelfarm did not write it or it was edited.\n"
            "Move it, or name another file with `modelfarm report --html` or `--markdown`."
        )
    write_text(path, f"{text}\n<!-- modelfarm report {state}:{_checksum(f'{text}{chr(10)}'.encode())} -->\n")


def _state(out: Path, history: History) -> str:
    """Changes whenever the report would."""
    statuses = {folder.relative_to(out).as_posix(): (folder / MANIFEST).stat() for folder in cell_folders(out)}
    manifests = {cell: [status.st_size, status.st_ctime_ns] for cell, status in statuses.items()}
    return digest_of([__version__, manifests, history.to_json()])[:16]


def _refresh(job: Job, results: Sequence[CellResult], spans: list[Span]) -> Path | None:
    earlier = History.read(job.out)
    if (history := earlier.after(results, spans, job.store.root / "logs")) != earlier:
        write_json(job.out / HISTORY, history.to_json())
    state = _state(job.out, history)
    if stale := [name for name in (HTML, MARKDOWN) if _made_from(job.out / name) != state]:
        from .pages import Report

        report = Report.of(job.out, history)
        for name in stale:
            try:
                write_page(job.out / name, report.html() if name == HTML else report.markdown(), state)
            except FarmError as error:
                job.events.noticed(str(error))
    return job.out / HTML if _made_from(job.out / HTML) else None


def report_after_build(job: Job, results: Sequence[CellResult], spans: list[Span]) -> Path | None:
    """Returns the page, if there is one. Nothing that goes wrong here takes away from the build."""
    if not spans and not job.out.exists():  # refused outright: a misspelt name must not leave a folder
        return None
    try:
        with job.store.exclusively("report"):
            return _refresh(job, results, spans)
    except Exception as error:
        job.events.noticed(f"The report is not written: {error}")
        return None
