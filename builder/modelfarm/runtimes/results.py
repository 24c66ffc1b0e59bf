"""What a step leaves in its folder. A model's own code may have written any of it, so nothing is taken on trust."""

from __future__ import annotations

import json
import re
import stat
from pathlib import Path
from typing import Any

from modelfarm.core.errors import FarmError

_LARGEST_RESULT = 16 << 20
_DEEPEST_RESULT = 32
_NUMBER = (int, float, type(None))
# A list gives the shape of each item, and `str` as a key that of each value. Other keys may be absent.
_JOB_RESULT = {
    "notes": [str],
    "checks": [dict],
    "metrics": dict.fromkeys(("kl", "top1", "cosine"), _NUMBER),
    "bits_per_weight": _NUMBER,
}
_SHAPE = {
    "jobs": [{"result": _JOB_RESULT, "digests": {str: str}, "error": (str, type(None))}],
    "commands": [[str]],
    "versions": dict,
    "peak_memory": {str: int},
}


def _suspect(what: str) -> FarmError:
    return FarmError(f"the step left {what}.\nIf the model has its own code, do not trust it.")


def _fits(value: object, shape: Any) -> bool:
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(item, shape[0]) for item in value)
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_fits(v, shape.get(k, shape.get(str, object))) for k, v in value.items())
    return isinstance(value, shape)


def _is_shallow(value: object, levels: int = _DEEPEST_RESULT) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return levels > 0 and all(_is_shallow(item, levels - 1) for item in items)


def read_result(path: Path, jobs: int) -> dict[str, Any] | None:
    """None if the step did not get as far as writing it whole."""
    try:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_RESULT:
            raise _suspect(f"a result that is not a plain file of at most {_LARGEST_RESULT >> 20} MiB")
        result = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    if not (
        _is_shallow(result)
        and _fits(result, _SHAPE)
        and result.keys() == _SHAPE.keys()
        and [job.keys() for job in result["jobs"]] == [{"result", "digests", "error"}] * jobs
        and all(re.fullmatch("[0-9a-f]{64}", digest) for job in result["jobs"] for digest in job["digests"].values())
    ):
        raise _suspect("a result of another shape than the harness writes")
    return dict(result)


def plain_files(folder: Path) -> dict[str, Path]:
    """A link among a step's outputs would make the builder read, with its own rights, whatever it points to."""
    paths = [folder, *folder.rglob("*")] if not folder.is_symlink() else [folder]
    for path in paths:
        if not (stat.S_ISREG(mode := path.lstat().st_mode) or stat.S_ISDIR(mode)):
            raise _suspect(f"{path.name}, which is not a plain file")
    return {path.relative_to(folder).as_posix(): path for path in sorted(paths) if path.is_file()}
