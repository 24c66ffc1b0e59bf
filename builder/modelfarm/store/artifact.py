"""An exported folder, opened again. Its manifest may be a stranger's, so nothing in it is taken on trust."""

from __future__ import annotations

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from modelfarm.core.errors import FarmError, UsageError

from .hashes import Hashes
from .ownership import CHECKSUMS
from .ownership import MANIFEST as MANIFEST

FORMAT = 1
_MOST_BYTES = 16 << 20
_REBUILD = "Build it again; cached steps make that quick."


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise ValueError("it leads out of the folder")
    return name


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)


class Listed(_Part):
    name: Annotated[str, AfterValidator(_inside)]
    size: int = Field(ge=0)
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


class Origin(_Part):
    """A Hub model or a folder. For an adapter, `files` and the `base_` fields are its base's."""

    hub: str | None = None
    commit: str | None = None
    folder: str | None = None
    base_hub: str | None = None
    base_commit: str | None = None
    base_folder: str | None = None
    files: list[Listed] = []
    adapter_files: list[Listed] = []
    notes: list[str] = []

    @property
    def contents(self) -> list[str]:
        """Equal for cells of one version of a model, whatever became of its README."""
        return sorted(file.sha256 for file in (*self.files, *self.adapter_files) if file.name != "README.md")


class Made(_Part):
    bits_per_weight: float | None = None
    notes: list[str] = []


class Verdict(_Part):
    status: str = "unverified"
    metrics: dict[str, float | None] = {}
    notes: list[str] = []
    sample: str | None = None
    checks: list[dict[str, Any]] = []


class StepRun(_Part):
    label: str
    task: str
    toolchain: str
    params: dict[str, Any] = {}
    versions: dict[str, str] = {}


class Identity(_Part):
    runtime: str
    platform: str = ""
    recipe: str = ""
    settings: dict[str, Any] | None = None  # of a user's own toolchain; null where a value is withheld


class Entry(_Part):
    """What was asked for. Options that name a file are in `files`, not in `target`."""

    model: dict[str, Any]
    target: dict[str, Any]
    files: dict[str, Listed] = {}
    verify: bool = True
    imatrix: bool = True


class Manifest(_Part):
    manifest_format: int
    modelfarm: str
    files: list[Listed]
    id: str = ""
    model: str = ""
    format: str = ""
    precision: str = ""
    toolchain: str = ""
    source: Origin = Field(default_factory=Origin)
    artifact: Made = Field(default_factory=Made)
    verdict: Verdict = Field(default_factory=Verdict)
    cache_per_token: int = 0
    built_files: list[Listed] = []  # where `publish` has split or cleaned them
    steps: list[StepRun] = []
    toolchains: dict[str, Identity] = {}
    entry: Entry | None = None
    own_setup: str | None = Field(None, pattern=r"^[0-9a-f]{32}$")  # see driver/setups.py

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def notes(self) -> list[str]:
        return [*self.source.notes, *self.artifact.notes, *self.verdict.notes]


def read_manifest(path: Path) -> Manifest:
    if not path.is_file():
        raise UsageError(f"{path} is not a file.\nName a cell's {MANIFEST}.")
    if path.stat().st_size > _MOST_BYTES:
        raise UsageError(f"{path} is larger than 16 MiB, which no manifest is.\nName a cell's {MANIFEST}.")
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.\nName a cell's {MANIFEST}, or restore it.") from None
    if not isinstance(data, dict) or "modelfarm" not in data:
        raise UsageError(f"{path} is not a manifest of modelfarm's.\nName one that a build exported.")
    if isinstance(version := data.get("manifest_format"), int) and version > FORMAT:
        raise UsageError(f"{path} was written by a newer modelfarm.\nUpgrade modelfarm.")
    try:
        return Manifest.model_validate(data)
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        where, what = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ").lower()
        raise UsageError(f"{path} is damaged at `{where}`: {what}.\n{_REBUILD}") from None


@dataclass(frozen=True)
class Artifact:
    folder: Path
    manifest: Manifest

    @property
    def files(self) -> dict[str, Path]:
        """Only those that the manifest lists."""
        return {file.name: self.folder / file.name for file in self.manifest.files}

    def check(self, hashes: Hashes) -> None:
        """Raises unless every file is what was exported. A large file is read only if it changed since."""

        def fault(file: Listed) -> str | None:
            path = self.folder / file.name
            if not path.is_file():
                return f"{path} is missing"
            is_same = path.stat().st_size == file.size and hashes.matches(path, file.sha256)
            return None if is_same else f"{path} is not the file that its manifest describes"

        with ThreadPoolExecutor() as pool:
            faults = list(filter(None, pool.map(fault, self.manifest.files)))
        if faults:
            more = f", and {len(faults) - 1} more files differ" if faults[1:] else ""
            raise FarmError(f"{faults[0]}{more}.\n{_REBUILD}")


def cell_folders(folder: Path) -> list[Path]:
    """Of a cell's, a model's or a whole --out folder."""
    depths = ([folder / MANIFEST], folder.glob(f"[!.]*/{MANIFEST}"), folder.glob(f"*/[!.]*/{MANIFEST}"))
    return sorted(path.parent for paths in depths for path in paths if os.path.isfile(path))


def open_artifact(typed: str | Path) -> Artifact:
    """From a cell's folder, or any file in it."""
    path = Path(os.path.abspath(os.path.expanduser(typed)))
    if not path.exists():
        raise UsageError(f"{typed} does not exist.\nName a cell's folder, such as artifacts/my-model/gguf-Q4_K_M.")
    for folder in (path, *path.parents):
        if os.path.isfile(folder / MANIFEST):
            artifact = Artifact(folder, read_manifest(folder / MANIFEST))
            own = [*artifact.files.values(), folder / MANIFEST, folder / CHECKSUMS]
            if any(file.is_relative_to(path) for file in own):
                return artifact
            raise UsageError(f"{typed} is not among the files of {folder / MANIFEST}.\nName that folder.")
        if folder == path and path.is_dir() and (cells := cell_folders(path)):
            example = Path(typed, cells[0].relative_to(path))
            raise UsageError(f"{typed} holds cells, but is not one.\nName one of them, such as {example}.")
    raise UsageError(f"{typed} has no {MANIFEST}.\nName a folder that `modelfarm build` or `convert` exported.")
