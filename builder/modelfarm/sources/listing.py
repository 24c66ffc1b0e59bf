"""A source's files, wherever they lie."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from modelfarm.core.graph import HubFiles, LocalFiles


class Listing(Protocol):
    sizes: dict[str, int]
    origin: dict[str, str]
    place: str

    def version(self) -> object:
        """Changes whenever a file does. None while that cannot be told."""

    def read(self, name: str) -> bytes:
        """A small file."""

    def part(self, name: str, start: int, count: int) -> bytes:
        """Some bytes of a large one."""

    def files(self, label: str, names: Iterable[str]) -> LocalFiles | HubFiles: ...


@dataclass(frozen=True)
class Listings:
    whole: Listing  # the model or, for an adapter, its base
    adapter: Listing | None = None

    @property
    def origin(self) -> dict[str, str]:
        if not self.adapter:
            return self.whole.origin
        return self.adapter.origin | {f"base_{key}": value for key, value in self.whole.origin.items()}
