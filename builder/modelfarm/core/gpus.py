"""NVIDIA GPUs, and what a step asks of them. An architecture is a compute capability without its dot: 86 for 8.6."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

_NAMED = {
    37: "K80",
    52: "M60",
    60: "P100",
    61: "P4 P40 GTX1060 GTX1070 GTX1080",
    70: "V100",
    75: "T4 GTX1650 GTX1660 RTX2060 RTX2070 RTX2080",
    80: "A30 A100",
    86: "A10 A10G A40 A6000 RTX3060 RTX3070 RTX3080 RTX3090",
    89: "L4 L40 L40S RTX4060 RTX4070 RTX4080 RTX4090",
    90: "H100 H200 GH200",
    100: "B200 GB200",
    103: "B300 GB300",
    120: "RTX5060 RTX5070 RTX5080 RTX5090",
    121: "GB10",
}
ARCHITECTURES = {name: architecture for architecture, names in _NAMED.items() for name in names.split()}


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    architecture: int
    memory: int
    driver: int  # its branch, such as 580


@dataclass(frozen=True)
class GpuNeed:
    architecture: int | None  # None if the matrix names no GPU and this machine has none
    count: int = 1
    model: str | None = None  # for steps whose times are compared

    def choose(self, gpus: Iterable[Gpu]) -> tuple[Gpu, ...]:
        """The largest that fit, or none if there are too few."""
        alike = (gpu for gpu in gpus if gpu.architecture == self.architecture and self.model in (None, gpu.name))
        fitting = sorted(alike, key=lambda gpu: -gpu.memory)
        return tuple(fitting[: self.count]) if len(fitting) >= self.count else ()

    def __str__(self) -> str:
        kind = f"sm{self.architecture}" if self.architecture else "NVIDIA"
        return f"an {kind} GPU" if self.count == 1 else f"{self.count} {kind} GPUs"


def architecture_of(name: str) -> int | None:
    """From a product's name, such as Tesla V100-SXM2-16GB or NVIDIA GeForce RTX 4090."""
    words = re.findall(r"[A-Z0-9]+", re.sub(r"(?<=[GR]TX)[\s_-]*(\d{4})", r"\1 ", name.upper()))
    return next((ARCHITECTURES[word] for word in words if word in ARCHITECTURES), None)


def parse_architecture(typed: str) -> int:
    """From sm86, sm_86, 8.6, 86, or a name such as A100 or RTX 4090."""
    word = re.sub(r"[\s_-]", "", typed.upper())
    if number := re.fullmatch(r"(?:SM)?([3-9]|1[0-9])\.?(\d)", word):
        return int(number.group(1) + number.group(2))
    if named := architecture_of(typed):
        return named
    raise ValueError(
        f"`{typed}` is not a known GPU. Give its compute capability, such as sm86, or a name such as A100."
    )
