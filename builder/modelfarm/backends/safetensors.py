"""A Hugging Face folder in one floating-point precision."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

from pydantic import Field

from modelfarm.core.graph import Cell, Needs, Node, Step, Task, Toolchain
from modelfarm.core.units import GIB, MIB, parse_size
from modelfarm.matrix.entries import Size

from .base import BackendTarget, Graph, Source, Switches
from .folders import FLOAT_SPELLINGS, companions, weights_and_config
from .reference import model_params, reference_step, running_needs, useful_cpus

VERIFY = Task("weights.tasks.verify")
_SHARD_SIZE = 2 * GIB
_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2}


def cast_step(
    source: Source, toolchain: Toolchain, graph: Graph, precision: str, shard_size: int = _SHARD_SIZE
) -> Step:
    task = Task("weights.tasks.cast", trusted=not source.shape.pickled)
    needs = Needs(
        (280 if source.shape.pickled else 80) * MIB,
        output=source.shape.weights * _BYTES[precision],
        cpus=useful_cpus(source.shape),
    )
    label, inputs = f"{source.model.name}: write safetensors {precision}", {"source": weights_and_config(source, graph)}
    return graph.add(Step(label, task, toolchain, {"precision": precision, "shard_size": shard_size}, inputs, needs))


class SafetensorsTarget(BackendTarget):
    backend: ClassVar[str] = "weights"
    precisions: ClassVar[dict[str, str]] = FLOAT_SPELLINGS

    shard_size: Size = Field("2G", description="About how large each file may be.")

    def meaning(self) -> object:
        return self.limits(), parse_size(self.shard_size)

    def plan(self, cell: Cell, source: Source, graph: Graph, switches: Switches) -> Cell:
        artifact = cast_step(source, cell.toolchain, graph, self.precision, parse_size(self.shard_size))
        folder, checks = graph.view(*companions(source), artifact), []
        if switches.verify:
            params = {**model_params(source), "precision": self.precision}
            inputs: dict[str, Node] = {"folder": folder, "reference": reference_step(source, graph)}
            needs = replace(running_needs(replace(source.shape, weight_bytes=artifact.needs.output)), output=0)
            label = f"{source.model.name}: verify safetensors {self.precision}"
            checks.append(graph.add(Step(label, VERIFY, cell.toolchain, params, inputs, needs)))
        return replace(cell, artifact=artifact, folder=folder, checks=tuple(checks))
