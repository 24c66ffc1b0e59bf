"""GGUF files through llama.cpp."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Cell, Layer, Needs, Node, Step, Task, Toolchain
from modelfarm.core.units import MIB
from modelfarm.matrix.entries import ExistingFile
from modelfarm.sources.findings import Finding
from modelfarm.sources.shape import CAUSAL, EMBEDDING, Shape

from . import gguf_models, gguf_types
from .base import BackendTarget, Graph, Source, Switches
from .reference import CHUNK_TOKENS, reference_step, transformers_memory, useful_cpus

CONVERT = Task("llamacpp.tasks.convert")
MMPROJ = Task("llamacpp.tasks.mmproj")
IMATRIX = Task("llamacpp.tasks.imatrix")
QUANTIZE = Task("llamacpp.tasks.quantize", batched=True, trusted=True)
VERIFY = Task("llamacpp.tasks.verify")
_HEADER = ("header.gguf",)
_SENSES = ("vision_config", "audio_config", "whisper_config")
_IMAGE_MEMORY = 768 * MIB


@dataclass(frozen=True)
class _Steps:
    """The steps for one model in one toolchain."""

    source: Source
    toolchain: Toolchain
    graph: Graph
    suffix: str  # of labels
    has_projector: bool

    def _add(
        self, what: str, task: Task, params: dict[str, object], inputs: dict[str, Node], needs: Needs, *after: Step
    ) -> Step:
        label, differing = f"{self.source.model.name}: {what}{self.suffix}", "metadata" if task is QUANTIZE else None
        return self.graph.add(
            Step(label, task, self.toolchain, params, inputs, needs, after, donors_differ_in=differing)
        )

    def _tensors(self) -> dict[str, Node]:
        """The conversion, less all that a new name, README, chat template or stop token changes."""
        weights = self.graph.view(Layer(self.source.files, only=("*.safetensors", "*.bin")))
        return {"source": weights, "conversion": self.graph.view(Layer(self.convert(), without=_HEADER))}

    def _converted(self) -> dict[str, Node]:
        return {**self._tensors(), "metadata": self.graph.view(Layer(self.convert(), only=_HEADER))}

    def _inference(self, model_bytes: int, scratch: int) -> Needs:
        shape = self.source.shape
        cache = 4 * CHUNK_TOKENS * shape.layers * shape.width
        memory = 120 * MIB + 10 * CHUNK_TOKENS * shape.vocabulary + cache + 128 * CHUNK_TOKENS * shape.width
        return Needs(memory, mapped=model_bytes, scratch=scratch, cpus=useful_cpus(shape))

    def convert(self) -> Step:
        shape = self.source.shape
        # Most tensors stay in the source files. GPT-2's are transposed, and so copied.
        copied = shape.weight_bytes if shape.model_type == "gpt2" else 0
        needs = Needs(transformers_memory(shape), mapped=copied, output=copied + 60 * shape.vocabulary)
        return self._add("convert", CONVERT, {"name": self.source.model.name}, {"source": self.source.files}, needs)

    def projector(self) -> Step:
        shape = self.source.shape
        needs = Needs(transformers_memory(shape), output=min(shape.weight_bytes, 1024 * MIB))
        return self._add("mmproj", MMPROJ, {"name": self.source.model.name}, {"source": self.source.files}, needs)

    def imatrix(self, calibration: Path | None, *after: Step) -> Step:
        size = self.source.shape.weight_bytes
        if calibration:
            what, texts = (
                f"imatrix {calibration.name}",
                self.graph.files(calibration.name, {"calibration.txt": calibration}),
            )
        else:
            what, texts = "imatrix", self.graph.texts("calibration.txt", "calibration-chat.json")
        inputs: dict[str, Node] = {**self._tensors(), "texts": texts}
        return self._add(what, IMATRIX, {}, inputs, self._inference(size, scratch=size), *after)

    def quantize(self, what: str, precision: str, imatrix: Node | None, *after: Step) -> Step:
        shape = self.source.shape
        size = int(shape.weights * gguf_types.predicted_bits(precision, shape.width) / 8)
        inputs: dict[str, Node] = {**self._converted(), **({"imatrix": imatrix} if imatrix else {})}
        needs = Needs(250 * MIB + 600 * shape.vocabulary, output=size, cpus=useful_cpus(shape))
        return self._add(f"write {what}", QUANTIZE, {"precision": precision}, inputs, needs, *after)

    def verify(self, what: str, artifact: Step | None, lossless: bool) -> Step:
        inputs: dict[str, Node] = {**self._converted(), "reference": reference_step(self.source, self.graph)}
        if artifact:
            inputs["artifact"] = artifact
            needs = self._inference(2 * artifact.needs.output, scratch=0)  # repacked weights are a second copy
        else:
            needs = self._inference(self.source.shape.weight_bytes, scratch=self.source.shape.weight_bytes)
            if self.has_projector:
                inputs["mmproj"] = projector = self.projector()
                needs = replace(needs, memory=needs.memory + projector.needs.output + _IMAGE_MEMORY)
        return self._add(f"verify {what}", VERIFY, {"lossless": lossless}, inputs, needs)


class GgufTarget(BackendTarget):
    backend: ClassVar[str] = "llamacpp"
    precisions: ClassVar[dict[str, str]] = gguf_types.SPELLINGS
    reads_quantized: ClassVar[bool] = True

    imatrix: bool = Field(True, description="Use an importance matrix for types of 5 bits or fewer.")
    calibration: ExistingFile | None = Field(None, description="Your own UTF-8 text to compute that matrix from.")
    imatrix_file: ExistingFile | None = Field(None, description="A ready matrix in GGUF format, for any type.")
    mmproj: bool = Field(True, description="Export the image or sound encoder of a model that has one.")

    def _uses_imatrix(self) -> bool:
        given = self.imatrix_file and self.precision not in gguf_types.FLOATS
        return self.imatrix and bool(given or self.precision in gguf_types.GAIN_FROM_IMATRIX)

    def variant(self) -> list[str]:
        if own := self._uses_imatrix() and (self.imatrix_file or self.calibration):
            return [own.stem]
        return ["no-imatrix"] if not self.imatrix and self.precision in gguf_types.GAIN_FROM_IMATRIX else []

    def meaning(self) -> object:
        return self.limits(), self.mmproj, self._uses_imatrix() and (self.imatrix_file, self.calibration)

    def conflict(self, toolchain: Toolchain) -> str | None:
        if self.precision in toolchain.row.get("lacks", ()):
            return f"{toolchain.name} has no {self.precision}. Choose another toolchain for it."
        if self.calibration and self.imatrix_file:
            return "`calibration` and `imatrix_file` each give the importance matrix. Keep one."
        if self.precision in gguf_types.NEED_IMATRIX and not self.imatrix:
            return f"{self.precision} cannot be made without an importance matrix. Remove `imatrix: false`."
        return None

    @classmethod
    def lacks(cls, config: Mapping[str, Any], shape: Shape, toolchain: Toolchain) -> Finding | None:
        return gguf_models.lacks(config, toolchain)

    def plan(self, cell: Cell, source: Source, graph: Graph, switches: Switches) -> Cell:
        has_senses = self.mmproj and any(source.config.get(key) for key in _SENSES)
        has_projector = has_senses and gguf_models.converts_projector(source.config, cell.toolchain)
        if has_senses and not has_projector:
            cell = replace(cell, notes=(*cell.notes, f"{cell.toolchain.name} has no mmproj for it: it reads only text"))
        if switches.verify and source.shape.kind not in (CAUSAL, EMBEDDING):
            raise FarmError(
                f"it is {source.shape.kind}, and in GGUF only causal and embedding models can be verified.\n"
                "Choose onnx or safetensors, or pass --no-verify to build it unchecked."
            )
        suffix = f" ({self.toolchain})" if self.toolchain else ""
        steps = _Steps(source, cell.toolchain, graph, suffix, has_projector)
        variant = cell.id.partition("/gguf-")[2]
        what = "-".join([self.precision, *self.variant()])
        # A faulty conversion stops its cells before any time goes into them.
        checks: tuple[Step, ...] = (steps.verify("conversion", None, lossless=True),) if switches.verify else ()
        imatrix: Node | None = None
        if switches.imatrix and self._uses_imatrix():
            if self.imatrix_file:
                imatrix = graph.files(self.imatrix_file.name, {"imatrix.gguf": self.imatrix_file})
            elif source.shape.kind == CAUSAL:  # llama-imatrix runs nothing else
                imatrix = steps.imatrix(self.calibration, *checks)
        if not imatrix and self._uses_imatrix() and (own := self.imatrix_file or self.calibration):
            why = "embedding models cannot be calibrated" if switches.imatrix else "--no-imatrix is given"
            raise FarmError(f"{own.name} would not be used, since {why}.\nLeave it out of this target.")
        if not imatrix and self.precision in gguf_types.NEED_IMATRIX:
            raise FarmError(
                f"{self.precision} cannot be made without an importance matrix.\n"
                + ("Give one as `imatrix_file`." if switches.imatrix else "Leave out --no-imatrix.")
            )
        artifact = steps.quantize(what, self.precision, imatrix, *checks)
        if switches.verify:
            checks += (steps.verify(what, artifact, lossless=self.precision in gguf_types.FLOATS),)
        names = {"model.gguf": f"{cell.model}-{variant}.gguf", "mmproj.gguf": f"mmproj-{cell.model}.gguf"}
        folder = graph.view(artifact, steps.projector()) if has_projector else None
        return replace(cell, artifact=artifact, folder=folder, checks=checks, file_names=names)
