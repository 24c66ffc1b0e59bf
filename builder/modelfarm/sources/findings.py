"""What a look at a source turns up."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from modelfarm.core.errors import FarmError

ERROR, WARNING, MENDED = "error", "warning", "mended"
_NAMED = 3


@dataclass(frozen=True)
class Finding:
    cause: str
    remedy: str
    level: str = ERROR  # only an error stops a build

    @classmethod
    def of(cls, error: Exception) -> Finding:
        cause, _, remedy = str(error).partition("\n")
        return cls(cause.removesuffix("."), remedy)

    def __str__(self) -> str:
        return f"{self.cause}.\n{self.remedy}"


class RefusedError(FarmError):
    """Its message holds every error. `findings` holds the rest too."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__("\n".join(map(str, errors_among(findings))))
        self.findings = findings


def errors_among(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.level == ERROR]


def some_of(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_NAMED]) + (f" and {len(listed) - _NAMED} more" if len(listed) > _NAMED else "")
