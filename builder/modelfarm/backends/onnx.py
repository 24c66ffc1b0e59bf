"""ONNX graphs: one export in float32, from which the other precisions are made."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from pydantic import Field

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Cell, Needs, Node, Step, Task, Toolchain, View
from modelfarm.core.units import MIB
from modelfarm.sources.findings import Finding
from modelfarm.sources.shape import GENERATION, TEXT_TO_TEXT, Shape
from modelfarm.toolchains.table import default_toolchain

from .architectures import architectures
from .base import BackendTarget, Graph, Source, Switches
from .folders import FLOAT_SPELLINGS, companions, weights_and_config
from .reference import reference_step, running_needs, transformers_memory, useful_cpus
from .safetensors import SafetensorsTarget, cast_step

BACKEND = "onnx_export"
NARROW = Task("onnx_export.tasks.narrow")
VERIFY = Task("onnx_export.tasks.verify")
FEATURES = "feature-extraction"
_SHARE_OF_FP32 = {"fp32": 1, "fp16": 0.5, "int8": 0.26}


def _exports(toolchain: Toolchain, shape: Shape) -> bool:
    task = FEATURES if shape.task == "image-feature-extraction" else str(shape.task)
    if "model_types" in toolchain.row:
        return shape.model_type in toolchain.row["model_types"] and task not in (GENERATION, TEXT_TO_TEXT)
    known = architectures(toolchain)
    return not known or shape.model_type in known[task]


def export_obstacle(config: Mapping[str, Any], shape: Shape, toolchain: Toolchain) -> Finding | None:
    if not shape.task or "vision_config" in config:
        what = "a vision-language model" if shape.task else shape.kind
        return Finding(f"it is {what}, which is not exported to ONNX", "Choose another format.")
    if str(config["architectures"][0]).endswith("EncoderModel"):
        return Finding("no exporter takes an encoder-decoder's encoder alone to ONNX", "Choose another format.")
    if _exports(toolchain, shape):
        return None
    current = default_toolchain(BACKEND, "docker")
    return Finding(
        f"{toolchain.name} cannot export a {shape.model_type} model for {shape.task} to ONNX",
        f"Choose {current.name}." if _exports(current, shape) else "Choose another format.",
    )


def _traced_context(config: Mapping[str, Any]) -> int | None:
    """LongRoPE switches its frequencies past the original context, and a trace holds only the first set."""
    scaling = config.get("rope_scaling") or {}
    if "long_factor" not in scaling:
        return None
    return config.get("original_max_position_embeddings") or scaling.get("original_max_position_embeddings")


@dataclass(frozen=True)
class OnnxSteps:
    """The steps for one model from one exporter. What follows the export always runs in the current toolchain."""

    source: Source
    toolchain: Toolchain
    graph: Graph
    opset: int | None = None
    headless: bool = False

    @property
    def _current(self) -> Toolchain:
        return self.toolchain if self.toolchain.row["exporter"] == "optimum" else default_toolchain(BACKEND, "docker")

    @property
    def _task(self) -> str:
        task = str(self.source.shape.task)
        return FEATURES if task == "image-feature-extraction" or self.headless else task

    @property
    def _fp32_bytes(self) -> int:
        """A tied head is a second copy, and an encoder-decoder has its decoder twice."""
        shape = self.source.shape
        head = shape.vocabulary * shape.width if self._task in (GENERATION, TEXT_TO_TEXT, "fill-mask") else 0
        return int(4 * (shape.weights + head) * (2 if self._task == TEXT_TO_TEXT else 1))

    @property
    def _external_bytes(self) -> int:
        """Weights that lie beside their graph are copied once by a step that writes or reads them."""
        return self._fp32_bytes if self._fp32_bytes > 2000 * MIB else 0

    def _add(
        self,
        what: str,
        task: Task,
        toolchain: Toolchain,
        params: Mapping[str, object],
        inputs: dict[str, Node],
        needs: Needs,
    ) -> Step:
        row = self.toolchain.row
        details = [
            *([] if row.get("default_in") else [self.toolchain.name]),
            *([f"opset {self.opset}"] if self.opset not in (None, row["opset"]) else []),
            *([FEATURES] if self.headless else []),
        ]
        label = f"{self.source.model.name}: {what}" + (f" ({', '.join(details)})" if details else "")
        return self.graph.add(Step(label, task, toolchain, params, inputs, needs))

    def _export(self) -> Step:
        source, row, size = self.source, self.toolchain.row, self._fp32_bytes
        if self.headless and source.shape.task in (GENERATION, TEXT_TO_TEXT, "question-answering"):
            raise FarmError(f"a {source.shape.task} model is exported only with its head.\nLeave out `task`.")
        files: Node = weights_and_config(source, self.graph, "preprocessor_config.json")
        if row["exporter"] != "optimum":  # it reads neither bfloat16 nor today's pickles
            files = cast_step(source, default_toolchain(SafetensorsTarget.backend, "docker"), self.graph, "fp32")
        params = {"task": self._task, "opset": self.opset or row["opset"]}
        # The tracer, the graph and its serialized form each hold the weights. Past 2 GB, it is written in pieces.
        memory = transformers_memory(source.shape) + int((2.3 if self._external_bytes else 4) * size)
        needs = Needs(memory, output=size, scratch=self._external_bytes, cpus=useful_cpus(source.shape))
        task = Task(f"onnx_export.tasks.export_{row['exporter']}")
        return self._add("export ONNX", task, self.toolchain, params, {"source": files}, needs)

    def graph_of(self, precision: str) -> Step:
        if precision == "fp32":
            return self._export()
        shape, size = self.source.shape, self._fp32_bytes
        memory = 150 * MIB + 3 * min(size, 2000 * MIB) + 12 * shape.vocabulary * shape.width
        needs = Needs(memory, output=int(size * _SHARE_OF_FP32[precision]), scratch=self._external_bytes)
        inputs: dict[str, Node] = {"graphs": self._export()}
        return self._add(f"write ONNX {precision}", NARROW, self._current, {"precision": precision}, inputs, needs)

    def folder(self, precision: str) -> View:
        texts = {}
        if context := _traced_context(self.source.config):
            texts["config.json"] = json.dumps(
                {**self.source.config, "max_position_embeddings": context}, indent=2
            ).encode()
        return self.graph.view(*companions(self.source), self.graph_of(precision), texts=texts)

    def verify(self, precision: str) -> Step:
        inputs: dict[str, Node] = {
            "folder": self.folder(precision),
            "reference": reference_step(self.source, self.graph),
            "source": weights_and_config(self.source, self.graph),  # to time PyTorch
        }
        running = running_needs(self.source.shape)
        needs = Needs(
            running.memory + 2 * running.output + int(2.2 * self._fp32_bytes),
            scratch=self._external_bytes,
            cpus=running.cpus,
        )
        params = {"task": self._task, "precision": precision}
        return self._add(f"verify ONNX {precision}", VERIFY, self._current, params, inputs, needs)


class OnnxTarget(BackendTarget):
    backend: ClassVar[str] = BACKEND
    precisions: ClassVar[dict[str, str]] = {
        **{spelling: name for spelling, name in FLOAT_SPELLINGS.items() if name != "bf16"},
        "INT8": "int8",
    }

    opset: int | None = Field(None, description="Default: the one that suits the toolchain.")
    task: Literal["feature-extraction"] | None = Field(None, description="Export an encoder without its head.")

    def variant(self) -> list[str]:
        return [*([f"opset{self.opset}"] if self.opset else []), *(["features"] if self.task else [])]

    def meaning(self) -> object:
        return self.limits()

    def conflict(self, toolchain: Toolchain) -> str | None:
        lowest, highest = toolchain.row["opsets"]
        if self.opset is not None and not lowest <= self.opset <= highest:
            return f"{toolchain.name} writes opsets {lowest} to {highest}. Choose one of those, or another toolchain."
        return None

    @classmethod
    def lacks(cls, config: Mapping[str, Any], shape: Shape, toolchain: Toolchain) -> Finding | None:
        return export_obstacle(config, shape, toolchain)

    def plan(self, cell: Cell, source: Source, graph: Graph, switches: Switches) -> Cell:
        steps = OnnxSteps(source, cell.toolchain, graph, self.opset, headless=bool(self.task))
        # Rounding to 8 bits could hide a faulty export, so the graph that it is made from is verified too.
        stages = ("fp32", "int8") if self.precision == "int8" else (self.precision,)
        artifact, folder = steps.graph_of(self.precision), steps.folder(self.precision)
        checks = tuple(map(steps.verify, stages)) if switches.verify else ()
        return replace(cell, artifact=artifact, folder=folder, checks=checks)
