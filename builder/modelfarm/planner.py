"""From requested cells and resolved sources to a graph of steps. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from modelfarm.backends.attention_cache import cache_per_token
from modelfarm.backends.base import BackendTarget, Graph, Switches
from modelfarm.backends.entry import entry_of
from modelfarm.backends.source import source_of
from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Cell
from modelfarm.matrix.load import Request
from modelfarm.sources.resolve import Model, Resolved


def plan_cells(
    requests: Sequence[Request], sources: Mapping[Model, Resolved | FarmError], switches: Switches
) -> list[Cell]:
    """A cell that cannot be planned carries its error, and does not stop the others."""
    graph, cells = Graph(), []
    prepared = {model: source_of(found, graph) for model, found in sources.items() if isinstance(found, Resolved)}
    for request in requests:
        target, found = request.target, sources[request.model]
        assert isinstance(target, BackendTarget)
        cell = Cell(request.id, request.model.name, target.format, target.precision, request.toolchain)
        try:
            if isinstance(found, FarmError):
                raise found
            cell = replace(
                cell,
                origin=found.origin,
                entry=entry_of(request, switches),
                cache_per_token=cache_per_token(found.config, found.shape),
                source=graph.add(found.stored),
                notes=found.notes,
                limits=target.limits(),
                has_own_code=found.has_own_code,
            )
            if objection := target.objection(found.config, found.shape, request.toolchain):
                raise FarmError(str(objection))
            cell = target.plan(cell, prepared[request.model], graph, switches)
        except FarmError as error:
            cell = replace(cell, error=f"{cell.model}: {error}")
        cells.append(cell)
    return cells
