"""From a model's stored files to the folders that steps read."""

from __future__ import annotations

from modelfarm.sources.resolve import Resolved

from .base import Graph, Source


def source_of(resolved: Resolved, graph: Graph) -> Source:
    stored = graph.add(resolved.stored)
    original = graph.view(stored, texts=resolved.mended)
    files = graph.view(stored, texts={**resolved.mended, **resolved.portable})
    return Source(resolved.model, resolved.shape, resolved.config, files, {"source": original})
