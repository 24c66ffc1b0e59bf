"""The steps from an ONNX export to engines, and those that run the engines beside the original."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from modelfarm.core.gpus import Gpu, GpuNeed
from modelfarm.core.graph import Layer, Needs, Node, Step, Task, Toolchain
from modelfarm.core.units import GIB, MIB
from modelfarm.sources.shape import GENERATION, TEXT_TO_TEXT
from modelfarm.toolchains.table import default_toolchain, shipped_toolchains

from .folders import weights_and_config
from .nvidia import runs_on
from .onnx import OnnxSteps
from .reference import model_params, reference_step, running_needs
from .tensorrt_shapes import BATCH, PAST, Sizes, longest

PROFILE = Task("tensorrt_engines.tasks.profile")
BUILD = Task("tensorrt_engines.tasks.build", trusted=True)
RUN = Task("tensorrt_engines.tasks.verify")
AT_SHAPES = Task("reference.tasks.at_shapes")
TIME = Task("reference.tasks.timing")
_CUDA_MEMORY = 2 * GIB  # the host's side of a context, and the libraries' kernels


@dataclass(frozen=True)
class EngineSteps:
    onnx: OnnxSteps
    toolchain: Toolchain
    precision: str
    architecture: int | None
    sizes: Sizes
    name: str  # of the cell, for labels

    @property
    def graph_precision(self) -> str:
        """Before strong typing, the builder itself chose what to narrow."""
        return self.precision if self.toolchain.row.get("strongly_typed") else "fp32"

    @property
    def _token_bytes(self) -> int:
        """Of the outputs for the longest row."""
        shape = self.onnx.source.shape
        each = shape.vocabulary if shape.task in (GENERATION, TEXT_TO_TEXT, "fill-mask") else shape.width
        return 4 * longest(self.sizes) * each

    @property
    def _attention_bytes(self) -> int:
        """Of the scores for the longest row, at one head for each 64 channels."""
        return longest(self.sizes) ** 2 * self.onnx.source.shape.width // 16

    def _add(
        self,
        what: str,
        task: Task,
        toolchain: Toolchain,
        params: Mapping[str, object],
        inputs: Mapping[str, Node],
        needs: Needs,
        **more: Any,
    ) -> Step:
        label = f"{self.onnx.source.model.name}: {what}"
        return self.onnx.graph.add(Step(label, task, toolchain, params, inputs, needs, **more))

    def profiles(self) -> Step:
        """Every precision has the inputs and outputs of the float32 export."""
        source, export = self.onnx.source, self.onnx.graph_of("fp32")
        params = {"sizes": self.sizes, "lacks_operators": self.toolchain.row.get("lacks_operators", [])}
        configs = self.onnx.graph.view(Layer(source.files, ("config.json", "preprocessor_config.json")))
        needs = Needs(400 * MIB + 2 * min(export.needs.output, 2 * GIB))
        reader = default_toolchain(self.onnx.toolchain.backend, "docker")
        return self._add(
            f"read shapes for {self.name}", PROFILE, reader, params, {"graph": export, "source": configs}, needs
        )

    def build(self, workspace: int | None, has_own_code: bool, *after: Step) -> Step:
        row, graph = self.toolchain.row, self.onnx.graph_of(self.graph_precision)
        params = {
            "tensorrt": str(row["expects"]["tensorrt"]),
            "architecture": self.architecture,
            "precision": self.precision,
            "strongly_typed": bool(row.get("strongly_typed")),
            "workspace": workspace,
        }
        gpus, size = None if row.get("builds_without_gpu") else GpuNeed(self.architecture), graph.needs.output
        needs = Needs((_CUDA_MEMORY if gpus else 400 * MIB) + 5 * size, output=size)
        # What a model's own code may have shaped is kept away from the timing cache that other models use.
        task = replace(BUILD, trusted=not has_own_code)
        inputs = {"graph": graph, "profiles": self.profiles()}
        return self._add(f"build {self.name}", task, self.toolchain, params, inputs, needs, after=after, gpus=gpus)

    def _original(self) -> Step:
        source, graph = self.onnx.source, self.onnx.graph
        reference = reference_step(source, graph)
        inputs = {**reference.inputs, "shapes": graph.view(Layer(self.profiles(), ("sizes.json",)))}
        needs = replace(
            reference.needs, memory=reference.needs.memory + 3 * (self._token_bytes + self._attention_bytes)
        )
        return self._add(
            f"reference for {self.name}", AT_SHAPES, reference.toolchain, model_params(source), inputs, needs
        )

    def _pytorch_time(self, gpu: Gpu, wanted_on_gpu: bool) -> Step:
        source, cuda = self.onnx.source, shipped_toolchains()["torch-cuda"]
        running, need = running_needs(source.shape), GpuNeed(gpu.architecture, model=gpu.name)
        if on_gpu := wanted_on_gpu and runs_on(cuda, gpu):
            params, extra = {"gpu": gpu.name, "precision": self.precision}, _CUDA_MEMORY
        else:
            rows = self.sizes[BATCH][2]
            params, extra = {"gpu": "", "precision": "fp32"}, 2 * rows * (self._token_bytes + self._attention_bytes)
        return self._add(
            f"time PyTorch for {self.name}",
            TIME,
            cuda if on_gpu else shipped_toolchains()["reference"],
            {**model_params(source), **params},
            {"source": weights_and_config(source, self.onnx.graph, "*.py"), "cases": self._original()},
            Needs(running.memory + 4 * source.shape.weights + extra, cpus=running.cpus),
            gpus=need if on_gpu else None,
        )

    def verify(self, engines: Step, gpu: Gpu, time_pytorch_on_gpu: bool) -> Step:
        shape, rows = self.onnx.source.shape, self.sizes[BATCH][2]
        inputs = {"engines": engines, "cases": self._original(), "times": self._pytorch_time(gpu, time_pytorch_on_gpu)}
        cache = (
            8 * shape.layers * shape.width * longest(self.sizes) * (PAST in self.sizes or shape.task == TEXT_TO_TEXT)
        )
        outputs = rows * self._token_bytes
        needs = Needs(_CUDA_MEMORY + 2 * engines.needs.output + outputs, scratch=outputs + 4 * rows * cache)
        params = {"precision": self.precision, "task": shape.task, "gpu": gpu.name}
        need = GpuNeed(gpu.architecture, model=gpu.name)
        return self._add(f"run {self.name}", RUN, self.toolchain, params, inputs, needs, gpus=need)
