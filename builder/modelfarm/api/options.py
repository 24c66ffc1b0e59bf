"""All that a build is told, apart from its matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Literal

from modelfarm.core.errors import UsageError
from modelfarm.core.events import Events
from modelfarm.core.units import parse_size


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `plan` and `build`. Each means what the command line's option of that name does."""

    out: str | PathLike[str] = "artifacts"
    store: str | PathLike[str] | None = None
    runtime: Literal["docker", "native"] | None = None
    only: str | Sequence[str] = ()
    update: bool = False
    memory: int | str | None = None  # bytes, or such as "512M"
    cpus: int | None = None
    verify: bool = True
    imatrix: bool = True
    python: str | None = None
    allow_unsandboxed_code: bool = False
    accept_nvidia_licence: bool = False
    shared_store: str | PathLike[str] | None = None
    registry: str | None = None
    cluster: str | None = None
    certificates: str | PathLike[str] | None = None
    wait_for_workers: int | None = None
    events: Events = field(default_factory=Events)  # is told of progress; by default nothing is printed

    def __post_init__(self) -> None:
        if self.runtime not in (None, "docker", "native"):
            raise UsageError(f"there is no runtime {self.runtime!r}.\nChoose docker or native.")
        if self.cpus is not None and not (isinstance(self.cpus, int) and self.cpus > 0):
            raise UsageError(f"cpus is {self.cpus!r}.\nGive a whole number above 0.")
        try:
            is_sound = self.memory_bytes is None or self.memory_bytes > 0
        except ValueError:
            is_sound = False
        if not is_sound:
            raise UsageError(f"memory is {self.memory!r}.\nGive a number of bytes, or a size such as '512M'.")

    @property
    def memory_bytes(self) -> int | None:
        return parse_size(self.memory) if isinstance(self.memory, str) else self.memory and int(self.memory)

    @property
    def patterns(self) -> Sequence[str]:
        return [self.only] if isinstance(self.only, str) else self.only
