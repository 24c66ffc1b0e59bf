"""Where each file goes in the repository.

GGUF files lie at the top, where llama.cpp and the Hub look for them. So does a folder of another format if it is the
only one, since `from_pretrained` then needs no `subfolder`.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from modelfarm.core.errors import UsageError
from modelfarm.store.artifact import MANIFEST, Artifact, Manifest
from modelfarm.store.hashes import sha256_of

from .privacy import cleaned_config, cleaned_gguf, public_manifest
from .selection import cell_name

CARD, MODELFILE = "README.md", "Modelfile"
Splitter = Callable[[Artifact, Path], dict[str, Path]]


@dataclass(frozen=True)
class Item:
    content: Path | bytes
    size: int
    sha256: str

    @classmethod
    def of(cls, content: Path | bytes) -> Item:
        if isinstance(content, bytes):
            return cls(content, len(content), hashlib.sha256(content).hexdigest())
        return cls(content, content.stat().st_size, sha256_of(content))


@dataclass(frozen=True)
class Placed:
    manifest: Manifest
    folder: str  # empty, or ending in a slash
    names: list[str]
    manifest_name: str

    @property
    def name(self) -> str:
        return cell_name(self.manifest)

    @property
    def projector(self) -> str | None:
        return next((name for name in self.names[1:] if name.startswith("mmproj-")), None)

    @property
    def is_split(self) -> bool:
        return len(self.names) - bool(self.projector) > 1


@dataclass
class Layout:
    files: dict[str, Item] = field(default_factory=dict)
    cells: list[Placed] = field(default_factory=list)

    def add(self, name: str, item: Item) -> None:
        if self.files.setdefault(name, item).sha256 != item.sha256:
            raise UsageError(f"two of these cells have different files named {name}.\nPublish them apart.")


def _items(artifact: Artifact, limit: int, split: Splitter, scratch: Path) -> dict[str, Item]:
    """The source's own README describes the source, and may hold its author's paths."""
    items: dict[str, Item] = {}
    for file in artifact.manifest.files:
        built = artifact.folder / file.name
        path = cleaned_gguf(built, scratch) if file.name.endswith(".gguf") else built
        is_projector = bool(items) and file.name.startswith("mmproj-")  # llama.cpp reads it only whole
        if file.name.endswith(".gguf") and file.size > limit and not is_projector:
            items |= {name: Item.of(part) for name, part in split(artifact, path).items()}
        elif path != built:
            items[file.name] = Item.of(path)
        elif file.name != CARD:
            cleaned = cleaned_config(path)
            items[file.name] = Item.of(cleaned) if cleaned else Item(path, file.size, file.sha256)
    return items


def lay_out(artifacts: Sequence[Artifact], limit: int, split: Splitter, scratch: Path) -> Layout:
    """Each published manifest lists the files as they are published, and under `built_files` as they were built."""
    layout, folders = Layout(), sum(artifact.manifest.format != "gguf" for artifact in artifacts)
    for artifact in artifacts:
        manifest, name = artifact.manifest, cell_name(artifact.manifest)
        folder = f"{name}/" if manifest.format != "gguf" and folders > 1 else ""
        items = _items(artifact, limit, split, scratch)
        for file, item in items.items():
            layout.add(folder + file, item)
        public = public_manifest(manifest)
        listing = [{"name": file, "size": item.size, "sha256": item.sha256} for file, item in items.items()]
        if listing != public["files"]:
            public |= {"files": listing, "built_files": public.get("built_files") or public["files"]}
        where = folder + MANIFEST if folder or len(artifacts) == 1 else f"manifests/{name}.json"
        layout.add(where, Item.of(f"{json.dumps(public, indent=2, ensure_ascii=False)}\n".encode()))
        layout.cells.append(Placed(manifest, folder, list(items), where))
    return layout
