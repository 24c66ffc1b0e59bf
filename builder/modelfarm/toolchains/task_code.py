"""The source files that a task runs: its module, the harness, and what they import from images/.

A step is given these files and no others, so code outside its key cannot affect it.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from modelfarm.core.keys import digest_of_files
from modelfarm.core.paths import IMAGES, home

_IMPORT = re.compile(r"^\s*from (\.*)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@dataclass(frozen=True)
class TaskCode:
    files: dict[str, bytes]

    @cached_property
    def digest(self) -> str:
        return digest_of_files(self.files)

    def folder(self) -> Path:
        """A lasting copy: an engine may not see our installation, and Numba's cache goes by modification times."""
        folder = home() / "code" / self.digest[:16]
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
                for name, content in self.files.items():
                    path = Path(staging, "code", name)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                with suppress(OSError):  # another build was faster
                    Path(staging, "code").rename(folder)
        return folder


def _files_of(module: Path) -> Iterator[Path]:
    yield from filter(Path.is_file, (module.with_suffix(".py"), module / "__init__.py", module.parent / "__init__.py"))


def _imported_by(file: Path, source: str) -> Iterator[Path]:
    for dots, dotted, names in _IMPORT.findall(source):
        module = (file.parents[len(dots) - 1] if dots else IMAGES).joinpath(*dotted.split("."))
        if dotted:
            yield from _files_of(module)
        if module.is_dir():
            for name in re.findall(r"\w+", names):
                yield from _files_of(module / name)


@cache
def task_code(module: str) -> TaskCode:
    files: dict[Path, bytes] = {}
    waiting = [*_files_of(IMAGES.joinpath(*module.split("."))), *_files_of(IMAGES / "harness/__main__")]
    while waiting:
        if (file := waiting.pop()) not in files:
            files[file] = file.read_bytes()
            waiting += _imported_by(file, files[file].decode())
    return TaskCode({file.relative_to(IMAGES).as_posix(): content for file, content in files.items()})
