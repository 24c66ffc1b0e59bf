"""From requested cells and resolved sources to a graph of steps. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from modelfarm.backends.base import BackendTarget, Graph, Switches
from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Cell
from modelfarm.matrix.load import Request
from modelfarm.sources.resolve import Model, Source


def plan_cells(
    requests: Sequence[Request], sources: Mapping[Model, Source | FarmError], switches: Switches
) -> list[Cell]:
    """A cell that cannot be planned carries its error, and does not stop the others."""
    graph, cells = Graph(), []
    merged = {m: replace(s, files=graph.add(s.files)) if isinstance(s, Source) else s for m, s in sources.items()}
    for request in requests:
        target, source = request.target, merged[request.model]
        assert isinstance(target, BackendTarget)
        cell = Cell(request.id, request.model.name, target.format, target.precision, request.toolchain)
        try:
            if isinstance(source, FarmError):
                raise source
            cell = replace(cell, origin=source.origin, limits=target.limits(), has_own_code=source.has_own_code)
            cell = target.plan(cell, source, graph, switches)
        except FarmError as error:
            cell = replace(cell, error=f"{cell.model}: {error}")
        cells.append(cell)
    return cells
