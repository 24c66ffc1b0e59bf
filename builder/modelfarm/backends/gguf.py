"""GGUF files through llama.cpp."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Cell, Needs, Node, Step, Task, Toolchain
from modelfarm.core.units import MIB
from modelfarm.matrix.entries import ExistingFile
from modelfarm.sources.findings import Finding
from modelfarm.sources.shape import CAUSAL, Shape
from modelfarm.toolchains.table import shipped_toolchains

from . import gguf_types
from .architectures import architectures
from .base import BackendTarget, Graph, Source, Switches
from .reference import CHUNK_TOKENS, reference_step, transformers_memory, useful_cpus

CONVERT = Task("llamacpp.tasks.convert")
IMATRIX = Task("llamacpp.tasks.imatrix")
QUANTIZE = Task("llamacpp.tasks.quantize", batched=True, trusted=True)
VERIFY = Task("llamacpp.tasks.verify")


def _classes(config: Mapping[str, Any], part: str) -> set[str]:
    """The converter goes by the model's class or by that of one of its parts."""
    return {str(name) for given in (config, config.get(part) or {}) for name in (given.get("architectures") or ())[:1]}


def _listed_toolchains() -> list[tuple[Toolchain, dict[str, list[str]]]]:
    own = (toolchain for toolchain in shipped_toolchains().values() if toolchain.backend == GgufTarget.backend)
    return [(toolchain, known) for toolchain in own if (known := architectures(toolchain))]


@dataclass(frozen=True)
class _Steps:
    """The steps for one model in one toolchain."""

    source: Source
    toolchain: Toolchain
    graph: Graph
    suffix: str  # of labels

    def _add(
        self, what: str, task: Task, params: dict[str, object], inputs: dict[str, Node], needs: Needs, *after: Step
    ) -> Step:
        label, inputs = f"{self.source.model.name}: {what}{self.suffix}", {"source": self.source.files, **inputs}
        return self.graph.add(Step(label, task, self.toolchain, params, inputs, needs, after))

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
        return self._add("convert", CONVERT, {"name": self.source.model.name}, {}, needs)

    def imatrix(self, calibration: Path | None, *after: Step) -> Step:
        size = self.source.shape.weight_bytes
        if calibration:
            what, texts = (
                f"imatrix {calibration.name}",
                self.graph.files(calibration.name, {"calibration.txt": calibration}),
            )
        else:
            what, texts = "imatrix", self.graph.texts("calibration.txt", "calibration-chat.json")
        inputs: dict[str, Node] = {"conversion": self.convert(), "texts": texts}
        return self._add(what, IMATRIX, {}, inputs, self._inference(size, scratch=size), *after)

    def quantize(self, what: str, precision: str, imatrix: Node | None, *after: Step) -> Step:
        shape = self.source.shape
        size = int(shape.weights * gguf_types.predicted_bits(precision, shape.width) / 8)
        inputs: dict[str, Node] = {"conversion": self.convert(), **({"imatrix": imatrix} if imatrix else {})}
        needs = Needs(250 * MIB + 600 * shape.vocabulary, output=size, cpus=useful_cpus(shape))
        return self._add(f"write {what}", QUANTIZE, {"precision": precision}, inputs, needs, *after)

    def verify(self, what: str, artifact: Step | None, lossless: bool) -> Step:
        inputs: dict[str, Node] = {"conversion": self.convert(), "reference": reference_step(self.source, self.graph)}
        if artifact:
            inputs["artifact"] = artifact
            needs = self._inference(2 * artifact.needs.output, scratch=0)  # repacked weights are a second copy
        else:
            needs = self._inference(self.source.shape.weight_bytes, scratch=self.source.shape.weight_bytes)
        return self._add(f"verify {what}", VERIFY, {"lossless": lossless}, inputs, needs)


class GgufTarget(BackendTarget):
    backend: ClassVar[str] = "llamacpp"
    precisions: ClassVar[dict[str, str]] = gguf_types.SPELLINGS
    reads_quantized: ClassVar[bool] = True

    imatrix: bool = Field(True, description="Use an importance matrix for types of 5 bits or fewer.")
    calibration: ExistingFile | None = Field(None, description="Your own UTF-8 text to compute that matrix from.")
    imatrix_file: ExistingFile | None = Field(None, description="A ready matrix in GGUF format, for any type.")

    def _uses_imatrix(self) -> bool:
        given = self.imatrix_file and self.precision not in gguf_types.FLOATS
        return self.imatrix and bool(given or self.precision in gguf_types.GAIN_FROM_IMATRIX)

    def variant(self) -> list[str]:
        if own := self._uses_imatrix() and (self.imatrix_file or self.calibration):
            return [own.stem]
        return ["no-imatrix"] if not self.imatrix and self.precision in gguf_types.GAIN_FROM_IMATRIX else []

    def meaning(self) -> object:
        return self.limits(), self._uses_imatrix() and (self.imatrix_file, self.calibration)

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
        names = _classes(config, "text_config")
        if not (known := architectures(toolchain)) or names & set(known["text"]):
            return None
        able = [other.name for other, known in _listed_toolchains() if names & set(known["text"])]
        return Finding(
            f"{toolchain.name} cannot convert {config['architectures'][0]} to GGUF",
            f"Choose the toolchain {able[0]}."
            if able
            else "Choose another format or, if the model is new, a later llama.cpp as the toolchain llamacpp-git.",
        )

    def plan(self, cell: Cell, source: Source, graph: Graph, switches: Switches) -> Cell:
        steps = _Steps(source, cell.toolchain, graph, f" ({self.toolchain})" if self.toolchain else "")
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
        return replace(
            cell, artifact=artifact, checks=checks, file_names={"model.gguf": f"{cell.model}-{variant}.gguf"}
        )
