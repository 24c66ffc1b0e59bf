"""What targets for NVIDIA's GPUs share: the choice of an architecture, and of a toolchain that can serve it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from modelfarm.core.errors import FarmError
from modelfarm.core.gpus import Gpu, parse_architecture
from modelfarm.core.graph import Toolchain
from modelfarm.toolchains.table import shipped_toolchains

from .base import BackendTarget

_SUGGESTED = 3


def serves(toolchain: Toolchain, architecture: int) -> bool:
    """A row's `architectures` is a list of numbers and of [lowest, highest] ranges."""
    spans = (span if isinstance(span, list) else [span] for span in toolchain.row.get("architectures", [architecture]))
    return any(span[0] <= architecture <= span[-1] for span in spans)


def runs_on(toolchain: Toolchain, gpu: Gpu) -> bool:
    return serves(toolchain, gpu.architecture) and gpu.driver >= toolchain.row.get("driver", 0)


def nearest(toolchain: Toolchain, works: Callable[[Toolchain], bool]) -> str:
    """The remedy that names the backend's toolchains that would work, those closest in its table first."""
    rows = [row for row in shipped_toolchains().values() if row.backend == toolchain.backend]
    names = [row.name for row in rows]
    here = names.index(toolchain.row.get("extends", toolchain.name))
    found = sorted((row.name for row in rows if works(row)), key=lambda name: abs(names.index(name) - here))
    return f"Choose {' or '.join(found[:_SUGGESTED])}" if found else "No shipped toolchain can do that"


class NvidiaTarget(BackendTarget):
    gpu: Annotated[str, AfterValidator(lambda typed: f"sm{parse_architecture(typed)}")] | None = Field(
        None, description="The GPU to build for, such as sm86 or A100. Default: this machine's."
    )

    def variant(self) -> list[str]:
        return [self.gpu] if self.gpu else []

    def architecture(self, toolchain: Toolchain, gpus: Sequence[Gpu]) -> int | None:
        """The one named, or else that of a GPU here. Refuses one that the toolchain cannot serve."""
        if not self.gpu and not gpus:
            return None
        best = max(gpus, key=lambda gpu: runs_on(toolchain, gpu), default=None)
        chosen = best.architecture if best and not self.gpu else parse_architecture(self.gpu or "")
        if not serves(toolchain, chosen):
            whose = f"sm{chosen}" if self.gpu or not best else f"this machine's {best.name} (sm{chosen})"
            raise FarmError(
                f"{toolchain.name} does not support {whose}.\n{nearest(toolchain, lambda t: serves(t, chosen))}."
            )
        return chosen

    @staticmethod
    def require_driver(toolchain: Toolchain, architecture: int | None, gpus: Sequence[Gpu]) -> None:
        """For a cell that cannot be built without running on the GPU."""
        gpu = next((gpu for gpu in gpus if gpu.architecture == architecture), None)
        if gpu and not runs_on(toolchain, gpu):
            raise FarmError(
                f"{toolchain.name} needs NVIDIA's driver {toolchain.row['driver']} or later, and this machine has "
                f"{gpu.driver}.\n{nearest(toolchain, lambda t: runs_on(t, gpu))}, or upgrade the driver."
            )
