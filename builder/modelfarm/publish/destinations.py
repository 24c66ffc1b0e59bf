"""Where a layout goes: into a folder, or to the Hub in one commit."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from modelfarm.core.errors import FarmError, UsageError
from modelfarm.core.events import Events
from modelfarm.core.files import temporary_name
from modelfarm.sources import hub  # it turns telemetry off, before the library is imported
from modelfarm.sources.findings import some_of

from .layout import Item

# isort: split
import huggingface_hub

_THE_HUBS_OWN = ".gitattributes"


@dataclass(frozen=True)
class Folder:
    path: Path

    def prepare(self) -> None:
        if self.path.exists() and not (self.path.is_dir() and not any(self.path.iterdir())):
            raise UsageError(f"{self.path} is not an empty folder.\nRemove it, or choose another --out.")

    def receive(self, files: Mapping[str, Item], title: str) -> str:
        """Copies, so that an edit here leaves the artifacts alone."""
        staged = temporary_name(self.path.parent)
        try:
            for name, item in files.items():
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(item.content, bytes):
                    (staged / name).write_bytes(item.content)
                else:
                    shutil.copyfile(item.content, staged / name)
            staged.rename(self.path)
        finally:
            shutil.rmtree(staged, ignore_errors=True)
        return str(self.path)


def _is_same(item: Item, there: huggingface_hub.RepoFile) -> bool:
    if there.lfs or there.size != item.size:
        return bool(there.lfs and there.lfs.sha256 == item.sha256)
    content = item.content if isinstance(item.content, bytes) else item.content.read_bytes()
    return hashlib.sha1(b"blob %d\0" % item.size + content).hexdigest() == there.blob_id


def _shadowing(leftovers: list[str], files: Mapping[str, Item]) -> list[str]:
    """transformers prefers these to shards, and to a template in the tokenizer's config."""
    preferred_to = {"model.safetensors": "model.safetensors.index.json", "chat_template.jinja": "tokenizer_config.json"}
    paths = [PurePosixPath(name) for name in leftovers]
    return [str(p) for p in paths if p.name in preferred_to and str(p.with_name(preferred_to[p.name])) in files]


@dataclass(frozen=True)
class Repository:
    name: str
    public: bool
    replace: bool
    events: Events

    @contextmanager
    def _explained(self) -> Iterator[huggingface_hub.HfApi]:
        try:
            yield huggingface_hub.HfApi()
        except FarmError:
            raise
        except Exception as error:  # the HTTP library behind huggingface_hub changes between its versions
            if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
                raise FarmError(
                    f"the Hub does not let this token write to {self.name}.\n"
                    "Check the owner's name, and that the token has write access."
                ) from None
            raise FarmError(
                f"cannot publish to {self.name}: {getattr(error, 'server_message', None) or error}\n"
                "Check the network and HF_ENDPOINT, and publish again: what has arrived is not sent twice."
            ) from None

    def prepare(self) -> None:
        """Creates nothing yet."""
        if not hub.has_token():
            raise UsageError("publishing needs a token with write access.\nSet HF_TOKEN or run `hf auth login`.")
        with self._explained() as api:
            if api.repo_exists(self.name):
                self._require_visibility(api.model_info(self.name))

    def _require_visibility(self, found: huggingface_hub.ModelInfo) -> None:
        if not found.private and not self.public:
            raise FarmError(f"{self.name} is public, and nothing was uploaded.\nPass --public, or name another --repo.")
        if found.private and self.public:
            self.events.noticed(f"{self.name} is private, and stays so: open it in its settings on the Hub.")

    def receive(self, files: Mapping[str, Item], title: str) -> str:
        with self._explained() as api:
            url = api.create_repo(self.name, private=not self.public, exist_ok=True)
            self._require_visibility(found := api.model_info(self.name))
            listed = api.list_repo_tree(self.name, revision=found.sha, recursive=True)
            there = {file.path: file for file in listed if isinstance(file, huggingface_hub.RepoFile)}
            new = {name: item for name, item in files.items() if name not in there or not _is_same(item, there[name])}
            if (replaced := sorted(new.keys() & there.keys())) and not self.replace:
                raise FarmError(
                    f"{self.name} has other contents in {some_of(replaced)}, and nothing was uploaded.\n"
                    "Pass --replace, and name every cell that the new card is to list."
                )
            others = sorted(there.keys() - files.keys() - {_THE_HUBS_OWN})
            if stale := _shadowing(others, files):
                raise FarmError(
                    f"{self.name} has {some_of(stale)}, which would be loaded in place of what is new.\n"
                    "Delete that on the Hub, or name another --repo. Nothing was uploaded."
                )
            if others:
                self.events.noticed(f"{self.name} keeps {some_of(others)}, which the card does not describe.")
            if new:
                additions = [huggingface_hub.CommitOperationAdd(name, item.content) for name, item in new.items()]
                api.create_commit(self.name, additions, commit_message=title, parent_commit=found.sha)
            return str(url)
