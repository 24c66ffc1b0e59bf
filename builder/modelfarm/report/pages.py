"""The report of an --out folder, as HTML and as Markdown."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelfarm import __version__
from modelfarm.core.errors import FarmError
from modelfarm.store.artifact import MANIFEST, cell_folders, read_manifest

from .history import Failure, History
from .plot import plot_of, round_step
from .rows import ModelRows, Row, by_model
from .templating import printable, templates

_TONES = {"verified": "good", "failed": "bad", "skipped": "idle"}


@dataclass(frozen=True)
class Report:
    models: list[ModelRows]
    history: History
    unread: list[str]  # why some manifests are left out

    @classmethod
    def of(cls, out: Path, history: History) -> Report:
        manifests, times, unread = {}, {}, []
        for folder in cell_folders(out):
            try:
                cell = f"{folder.parent.name}/{folder.name}"
                manifests[cell], times[cell] = read_manifest(folder / MANIFEST), (folder / MANIFEST).stat().st_mtime
            except (FarmError, OSError) as error:
                unread.append(str(error).partition("\n")[0].replace(f"{out}/", ""))
        rows = (
            Row(cell, manifests.get(cell), history.failures.get(cell), times.get(cell, 0))
            for cell in {*manifests, *history.failures}
        )
        return cls(by_model(rows), history, unread)

    @property
    def rows(self) -> list[Row]:
        return [row for model in self.models for row in model.rows]

    def _context(self) -> dict[str, Any]:
        failures: dict[Failure, list[Row]] = {}
        for row in self.rows:
            if row.failure:
                failures.setdefault(row.failure, []).append(row)
        total = max((span.start + span.seconds for span in self.history.spans), default=0) or 0.1
        step = round_step(total, 5)
        return {
            "report": self,
            "title": self.models[0].name if len(self.models) == 1 else f"{len(self.models)} models",
            "counts": Counter(row.verdict for row in self.rows).most_common(),
            "failures": failures,
            "total": total,
            "moments": [count * step for count in range(int(total / step) + 1)],
            "version": __version__,
            "plot_of": plot_of,
            "tone": lambda verdict: _TONES.get(verdict, "unsure"),
        }

    def html(self) -> str:
        return printable(templates(for_html=True).get_template("report.html.j2").render(self._context()))

    def markdown(self) -> str:
        return printable(templates(for_html=False).get_template("report.md.j2").render(self._context()))
