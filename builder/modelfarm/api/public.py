"""What `import modelfarm` offers. docs/api.md describes it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from modelfarm.core.errors import FarmError, UsageError, explained
from modelfarm.core.events import Events
from modelfarm.matrix.document import MOST_DEPTH, Document

from .building import BuildResult, BuiltCell, build_matrix
from .options import Options
from .planning import Plan, PlannedCell, PlannedStep, plan_matrix

__all__ = [
    "BuildResult", "BuiltCell", "Events", "FarmError", "Options", "Plan", "PlannedCell", "PlannedStep", "UsageError",
    "build", "plan",
]  # fmt: skip

MatrixLike = str | os.PathLike[str] | Mapping[str, Any]
_P = ParamSpec("_P")
_R = TypeVar("_R")


def _as_typed(value: object, depth: int = 0) -> Any:
    """As a file would give it: mappings, lists and text."""
    if depth > MOST_DEPTH:
        raise UsageError(f"a matrix may nest {MOST_DEPTH} deep.\nSimplify it.")
    if isinstance(value, Mapping):
        return {str(key): _as_typed(item, depth + 1) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_as_typed(item, depth + 1) for item in value]
    if isinstance(value, os.PathLike):  # a path is never a Hub id
        return os.path.abspath(os.path.expanduser(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _source(matrix: MatrixLike) -> Path | Document:
    if isinstance(matrix, Mapping):
        return Document("matrix", Path.cwd(), _as_typed(matrix))
    return Path(os.path.expanduser(matrix))


def _with_keywords_of(
    options: Callable[_P, Options], work: Callable[[Path | Document, Options], _R]
) -> Callable[Concatenate[MatrixLike, _P], _R]:
    """So that the keywords are defined once, and type checkers still know them."""

    def call(matrix: MatrixLike, /, *none: _P.args, **keywords: _P.kwargs) -> _R:
        try:
            return work(_source(matrix), options(*none, **keywords))
        except OSError as error:
            raise explained(error) from error

    call.__doc__ = work.__doc__
    return call


build = _with_keywords_of(Options, build_matrix)
plan = _with_keywords_of(Options, plan_matrix)
