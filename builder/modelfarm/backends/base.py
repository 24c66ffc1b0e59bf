"""What backends share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

from pydantic import Field

from modelfarm.core.gpus import Gpu
from modelfarm.core.graph import Cell, HubFiles, Layer, LocalFiles, Node, Step, Toolchain, View
from modelfarm.core.paths import IMAGES
from modelfarm.matrix.entries import Target
from modelfarm.sources.findings import Finding
from modelfarm.sources.fit import RELEASE_QUANTIZATIONS, quantization_of
from modelfarm.sources.resolve import Model
from modelfarm.sources.shape import Shape

_N = TypeVar("_N", bound=Node)


@dataclass(frozen=True)
class Switches:
    """The command line's choices, which apply to every cell."""

    verify: bool = True
    imatrix: bool = True
    gpus: Callable[[], Sequence[Gpu]] = tuple  # asked only by backends that use one, since looking takes time


@dataclass(frozen=True)
class Source:
    """A model as backends see it."""

    model: Model
    shape: Shape
    config: Mapping[str, Any]
    files: Node  # what converters read
    original: Mapping[str, Node]  # what the reference reads: `source`, and an `adapter` that is not merged


class Graph:
    """Merges equal nodes, so that twenty quants share one download, conversion and reference."""

    def __init__(self) -> None:
        self._nodes: dict[object, Node] = {}

    def add(self, node: _N) -> _N:
        identity: object
        if isinstance(node, Step):
            identity = (node.task, node.toolchain, repr(node.params), *node.inputs.items())
        elif isinstance(node, View):
            identity = (node.layers, *node.texts.items())
        elif isinstance(node, HubFiles):
            identity = (node.repo, node.commit, *node.files)
        else:
            identity = tuple(node.paths.items())
        return cast(_N, self._nodes.setdefault(identity, node))

    def view(self, *layers: Layer | Node, texts: Mapping[str, bytes] = {}) -> View:
        return self.add(View(tuple(part if isinstance(part, Layer) else Layer(part) for part in layers), texts))

    def files(self, label: str, paths: Mapping[str, Path]) -> LocalFiles:
        return self.add(LocalFiles(label, paths))

    def texts(self, *names: str) -> LocalFiles:
        return self.files("shipped texts", {name: IMAGES / "texts" / name for name in names})


class BackendTarget(Target):
    reads_quantized: ClassVar[bool] = False  # whether its converter reads models released in FP8 or MXFP4

    max_kl: float | None = Field(None, ge=0, description="Fail above this mean KL divergence from the original.")
    min_top1: float | None = Field(None, ge=0, le=1, description="Fail below this share of equal first choices.")
    min_cosine: float | None = Field(None, ge=0, le=1, description="Fail below this cosine between embeddings.")

    @classmethod
    def lacks(cls, config: Mapping[str, Any], shape: Shape, toolchain: Toolchain) -> Finding | None:
        """Why the toolchain cannot convert this architecture, where that is known ahead (see architectures.py)."""
        return None

    @classmethod
    def objection(cls, config: Mapping[str, Any], shape: Shape, toolchain: Toolchain) -> Finding | None:
        """What planning and `check` both ask."""
        if (method := quantization_of(config)) in RELEASE_QUANTIZATIONS and not cls.reads_quantized:
            cause = f"it is already quantized ({method}), which {toolchain.name} cannot read"
            return Finding(cause, "Name the 16-bit model that it was made from, or build GGUF.")
        return cls.lacks(config, shape, toolchain)

    def plan(self, cell: Cell, source: Source, graph: Graph, switches: Switches) -> Cell:
        """The cell with its steps and file names."""
        raise NotImplementedError

    def limits(self) -> dict[str, float]:
        return self.model_dump(include={"max_kl", "min_top1", "min_cosine"}, exclude_none=True)
