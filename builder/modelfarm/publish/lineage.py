"""What the source's own model card says that a conversion inherits: above all, its licence."""

from __future__ import annotations

import re
from typing import Any

import yaml

from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events
from modelfarm.core.graph import HubFile
from modelfarm.sources.model import HUB_ID
from modelfarm.store.artifact import Artifact, Origin
from modelfarm.store.records import File
from modelfarm.store.store import Store

from .layout import CARD

_INHERITED = ("license", "license_name", "license_link", "language", "pipeline_tag")
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.{0,65536}?)\n---", re.DOTALL)


def _weights_from(source: Origin) -> tuple[str | None, str | None]:
    """The repository and commit of `source.files`."""
    return (source.base_hub, source.base_commit) if source.adapter_files else (source.hub, source.commit)


def _readme(artifact: Artifact, store: Store, events: Events) -> bytes:
    source = artifact.manifest.source
    if not (listed := next((file for file in source.files if file.name == CARD), None)):
        return b""
    for path in (store.path(File(listed.sha256, listed.size)), artifact.folder / CARD):
        if store.hashes.matches(path, listed.sha256):
            return path.read_bytes()
    repo, commit = _weights_from(source)
    try:
        if repo and commit:
            from modelfarm.sources import hub

            return hub.read(repo, commit, CARD, HubFile(listed.size, listed.sha256, ""))
    except FarmError as error:
        events.noticed(f"The model's own card cannot be read: {error}")
    return b""


def _texts(value: object) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str) and item]


def inherited(artifact: Artifact, store: Store, events: Events) -> dict[str, Any]:
    """As a model card's metadata."""
    source, found = (
        artifact.manifest.source,
        _FRONT_MATTER.match(_readme(artifact, store, events).decode("utf-8-sig", "replace")),
    )
    try:
        # Every value stays text: `no` is Norwegian.
        card = yaml.load(found[1], yaml.BaseLoader) if found else {}
    except (yaml.YAMLError, RecursionError):
        card = {}
    card = card if isinstance(card, dict) else {}
    own = {key: texts for key in _INHERITED if (texts := _texts(card.get(key)))}
    metadata: dict[str, Any] = {
        key: texts if key == "language" or texts[1:] else texts[0] for key, texts in own.items()
    }
    repo, commit = _weights_from(source)
    if not str(link := metadata.pop("license_link", "")).startswith(("https://", "http://")):
        # A file beside that card, which is not published here.
        link = f"https://huggingface.co/{repo}/blob/{commit}/{link}" if link and repo else None
    if link:
        metadata["license_link"] = link
    if source.hub:
        return {"base_model": source.hub, "base_model_relation": "quantized", **metadata}
    # A folder is not on the Hub, but what it was trained from may be.
    named = [source.base_hub] if source.base_hub else _texts(card.get("base_model"))
    bases = [name for name in named if HUB_ID.fullmatch(name)]
    return {"base_model": bases, "base_model_relation": "finetune", **metadata} if bases else metadata
