"""From a model's stored files to the folders that steps read."""

from __future__ import annotations

from dataclasses import replace

from modelfarm.core.graph import Needs, Step, Task
from modelfarm.core.units import MIB
from modelfarm.sources.resolve import Resolved
from modelfarm.toolchains.table import shipped_toolchains

from .base import Graph, Source
from .folders import companions, weights_and_config
from .reference import transformers_memory, useful_cpus

MERGE = Task("reference.tasks.merge")


def source_of(resolved: Resolved, graph: Graph) -> Source:
    stored = graph.add(resolved.stored)
    original = graph.view(stored, texts=resolved.mended)
    files = graph.view(stored, texts={**resolved.mended, **resolved.portable})
    source = Source(resolved.model, resolved.shape, resolved.config, files, {"source": original})
    if not resolved.adapter:
        return source
    return _merged(replace(source, original={"source": original, "adapter": graph.add(resolved.adapter)}), graph)


def _merged(source: Source, graph: Graph) -> Source:
    """Converters read the merged weights. The reference runs the adapter unmerged, and so checks the merge too."""
    shape = source.shape
    size, largest_layer = 4 * shape.weights, 4 * shape.width * 4 * shape.width
    memory = transformers_memory(shape) + 450 * MIB + 3 * largest_layer
    needs = Needs(memory, mapped=shape.weight_bytes, output=size, scratch=size, cpus=useful_cpus(shape))
    inputs = {"source": weights_and_config(source, graph, "*.py"), "adapter": source.original["adapter"]}
    label, toolchain = f"{source.model.name}: merge adapter", shipped_toolchains()["reference-peft"]
    params = {"task": shape.task, "trust_remote_code": source.model.trust_remote_code}
    merge = graph.add(Step(label, MERGE, toolchain, params, inputs, needs))
    files = graph.view(*companions(source), merge)
    return replace(source, files=files, shape=replace(shape, weight_bytes=size, pickled=False))
