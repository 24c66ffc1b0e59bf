"""Which cells go into one repository, and whether they may."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from modelfarm.core.errors import FarmError, UsageError
from modelfarm.report.history import History
from modelfarm.store.artifact import Artifact, Manifest, cell_folders, open_artifact
from modelfarm.store.hashes import Hashes


def cell_name(manifest: Manifest) -> str:
    return manifest.id.partition("/")[2]


def _opened(typed: str) -> list[Artifact]:
    path = Path(os.path.expanduser(typed))
    folders = cell_folders(path) if path.is_dir() else []
    return [open_artifact(folder) for folder in folders or [path]]


def _require_publishable(artifact: Artifact) -> None:
    manifest = artifact.manifest
    names = [manifest.model, cell_name(manifest), *artifact.files]
    is_plain = all(name.strip(". ") and name.isprintable() for name in names) and "/" not in names[1]
    if quoted := [name for name in artifact.files if '"' in name and name.endswith(".gguf")]:
        raise UsageError(f"a Modelfile cannot name {quoted[0]}.\nBuild it with a `name` that has no quotation mark.")
    failure = History.read(artifact.folder.parent.parent).failures.get(manifest.id)
    if failure and failure.status == "failed":
        raise FarmError(
            f"the last build of {manifest.id} failed, and this folder is left from an earlier one.\n"
            "Build it again, or leave it out."
        )
    if not (is_plain and manifest.format and manifest.files):
        raise UsageError(f"{artifact.folder}: its manifest does not name a model and its files.\nBuild it again.")


def chosen_artifacts(typed: Sequence[str], allow_unverified: bool, hashes: Hashes) -> list[Artifact]:
    artifacts = list({found.folder.resolve(): found for name in typed for found in _opened(name)}.values())
    first, seen = artifacts[0].manifest, dict[str, Artifact]()
    for artifact in artifacts:
        _require_publishable(artifact)
        manifest = artifact.manifest
        if (manifest.model, manifest.source.contents) != (first.model, first.source.contents):
            raise UsageError(
                f"{first.id} and {manifest.id} were built from different models, or versions of one.\n"
                "Give each model a repository, or build both again from one version."
            )
        if (other := seen.setdefault(manifest.id, artifact)) is not artifact:
            raise UsageError(f"{other.folder} and {artifact.folder} are both {manifest.id}.\nName only one.")
    doubtful = [a.manifest for a in artifacts if a.manifest.verdict.status != "verified"]
    if doubtful and not allow_unverified:
        raise FarmError(
            "".join(f"{manifest.id} is {manifest.verdict.status}.\n" for manifest in doubtful)
            + "Build it with its checks, or pass --allow-unverified; the model card then says so."
        )
    for artifact in artifacts:
        artifact.check(hashes)
    return artifacts
