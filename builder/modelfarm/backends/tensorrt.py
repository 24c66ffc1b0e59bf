"""TensorRT engines, built from the ONNX export."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal

from pydantic import Field

from modelfarm.core.errors import FarmError
from modelfarm.core.gpus import Gpu, GpuNeed
from modelfarm.core.graph import Cell, Toolchain
from modelfarm.core.units import GIB, parse_size
from modelfarm.matrix.entries import Size
from modelfarm.toolchains.table import default_toolchain, shipped_toolchains

from . import onnx
from .base import Graph, Source, Switches
from .folders import companions
from .nvidia import NvidiaTarget, nearest, runs_on, serves
from .tensorrt_shapes import Shapes, sizes_for, words_for
from .tensorrt_steps import EngineSteps


def _is_convolutional(source: Source) -> bool:
    return str(source.shape.task).startswith("image") and not any("heads" in key for key in source.config)


def _exporter(source: Source, toolchain: Toolchain) -> Toolchain | None:
    """The one whose graphs this TensorRT reads."""
    current = default_toolchain(onnx.BACKEND, "docker")
    if "exports_with" not in toolchain.row:
        return current
    old = shipped_toolchains()[toolchain.row["exports_with"]]
    if not onnx.export_obstacle(source.config, source.shape, old):
        return old if 4 * source.shape.weights < 2 * GIB else None  # its parser knows no external data
    # Only attention keeps the current exporter from writing older opsets.
    return current if _is_convolutional(source) else None


def _why_not_run(toolchain: Toolchain, architecture: int | None, gpus: Sequence[Gpu]) -> str:
    gpu = next((gpu for gpu in gpus if gpu.architecture == architecture), None)
    wanted = f"NVIDIA's driver {toolchain.row['driver']} or later" if gpu else GpuNeed(architecture)
    return f"the engine was never run, which takes {wanted}; only the ONNX graph that it was built from is verified"


class TensorRtTarget(NvidiaTarget):
    backend: ClassVar[str] = "tensorrt_engines"
    precisions: ClassVar[dict[str, str]] = onnx.OnnxTarget.precisions

    shapes: Shapes = Field({}, description="For each axis, one size or [smallest, usual, largest].")
    opset: int | None = Field(None, description="Of the ONNX graph. Default: the exporter's, if TensorRT reads it.")
    workspace: Size | None = Field(
        None, description="The most GPU memory that a kernel may use for scratch, such as 4G."
    )
    time_pytorch_on: Literal["gpu", "cpu"] = Field("gpu", description="`gpu` installs the toolchain torch-cuda.")

    def variant(self) -> list[str]:
        return [*super().variant(), *([f"opset{self.opset}"] if self.opset else []), *words_for(self.shapes)]

    def meaning(self) -> object:
        return self.limits(), self.workspace, self.time_pytorch_on

    def conflict(self, toolchain: Toolchain) -> str | None:
        if self.precision == "int8":
            return (
                "TensorRT needs calibrated scales for int8, and the int8 ONNX graph finds its scales as it runs. "
                "Choose fp16, or the onnx or trtllm format."
            )
        return None

    def _lacks_products(self, source: Source, toolchain: Toolchain, architecture: int | None) -> bool:
        """An fp16 graph keeps attention in float32."""
        all_in_half = self.precision == "fp16" and _is_convolutional(source)
        return architecture in toolchain.row.get("no_fp32_products_on", ()) and not all_in_half

    def _export(self, source: Source, toolchain: Toolchain, architecture: int | None, graph: Graph) -> onnx.OnnxSteps:
        def instead(opset: int) -> str:
            def works(other: Toolchain) -> bool:
                fits = architecture is None or serves(other, architecture)
                reads = other.row["opset"] >= opset and bool(_exporter(source, other))
                return fits and reads and not self._lacks_products(source, other, architecture)

            return nearest(toolchain, works)

        if obstacle := onnx.export_obstacle(source.config, source.shape, default_toolchain(onnx.BACKEND, "docker")):
            raise FarmError(str(obstacle))
        if self._lacks_products(source, toolchain, architecture):
            raise FarmError(
                f"{toolchain.name} has no float32 matrix products on sm{architecture}, and this graph has some.\n"
                f"{instead(self.opset or 0)}."
            )
        exporter, newest = _exporter(source, toolchain), toolchain.row["opset"]
        if not exporter:
            raise FarmError(
                f"{toolchain.name} reads one file of opset {newest} at most, and no exporter writes this model so.\n"
                f"{instead(newest)}."
            )
        if self.opset and self.opset > newest:
            raise FarmError(
                f"{toolchain.name} reads opsets up to {newest}, not {self.opset}.\n"
                f"{instead(self.opset)}, or leave out `opset`."
            )
        lowest, highest = exporter.row["opsets"]
        if self.opset is not None and not min(lowest, newest) <= self.opset <= highest:
            raise FarmError(f"{exporter.name} writes opsets {lowest} to {highest}.\nChoose one of those.")
        return onnx.OnnxSteps(source, exporter, graph, self.opset or min(exporter.row["opset"], newest))

    def plan(self, cell: Cell, source: Source, graph: Graph, switches: Switches) -> Cell:
        toolchain, gpus = cell.toolchain, switches.gpus()
        architecture = self.architecture(toolchain, gpus)
        if not toolchain.row.get("builds_without_gpu"):
            self.require_driver(toolchain, architecture, gpus)
        elif not architecture:
            unnamed = "this machine has no GPU, and the target names none.\nName one, as `gpu: sm86` or --gpu sm86."
            cell = replace(cell, blocked={toolchain: unnamed})
        export = self._export(source, toolchain, architecture, graph)
        sizes, name = sizes_for(source, self.shapes), cell.id.partition("/")[2]
        steps = EngineSteps(export, toolchain, self.precision, architecture, sizes, name)
        # A faulty graph stops its cells before any time on a GPU goes into them.
        checks = (export.verify(steps.graph_precision),) if switches.verify else ()
        engines = steps.build(parse_size(self.workspace) if self.workspace else None, cell.has_own_code, *checks)
        cell = replace(cell, artifact=engines, folder=graph.view(*companions(source), engines), checks=checks)
        if not switches.verify:
            return cell
        usable = GpuNeed(architecture).choose(gpu for gpu in gpus if runs_on(toolchain, gpu))
        if not usable:
            return replace(cell, not_run=_why_not_run(toolchain, architecture, gpus))
        return replace(cell, checks=(*checks, steps.verify(engines, usable[0], self.time_pytorch_on == "gpu")))
