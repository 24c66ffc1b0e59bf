"""From a manifest back to the matrix of its one cell. Only the user names what is read on this machine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from modelfarm.backends import FORMATS
from modelfarm.core.errors import UsageError
from modelfarm.core.graph import Cell, LocalFiles
from modelfarm.driver.ledger import Ledger
from modelfarm.driver.manifest import source_nodes
from modelfarm.driver.setups import Setup
from modelfarm.matrix.document import Document
from modelfarm.matrix.load import Matrix, load_matrix
from modelfarm.sources.findings import some_of
from modelfarm.sources.lock import COMMIT
from modelfarm.sources.model import HUB_ID
from modelfarm.store.artifact import Entry, Manifest
from modelfarm.store.hashes import sha256_of


@dataclass(frozen=True)
class Given:
    """What a manifest cannot carry."""

    source: Path | None = None
    base: Path | None = None
    files: Sequence[Path] = ()
    trust_remote_code: bool = False


def entry_in(manifest: Manifest) -> Entry:
    if not manifest.entry:
        raise UsageError("this manifest is too old to say what was asked for.\nBuild its cell again from the matrix.")
    return manifest.entry


def _place(folder: Path | None, hub: str | None, commit: str | None, name: str | None, option: str) -> list[str]:
    """A folder, or a Hub id and its commit."""
    if folder:
        return [str(folder.expanduser().resolve())]
    if hub and commit and HUB_ID.fullmatch(hub) and COMMIT.fullmatch(commit):
        return [hub, commit]
    raise UsageError(f"it was built from a folder named {name}.\nSay where that is, with {option} DIR.")


def _files(entry: Entry, given: Sequence[Path]) -> dict[str, str]:
    paths, found = {sha256_of(path.expanduser()): path.expanduser().resolve() for path in given}, {}
    for option, file in entry.files.items():
        if file.sha256 not in paths:
            remedy = "No --file has its checksum: name the very file" if given else "Say where that is, with --file"
            raise UsageError(f"it was built with {file.name} as its `{option}`.\n{remedy}.")
        found[option] = str(paths[file.sha256])
    return found


def matrix_of(manifest: Manifest, setup: Setup, given: Given, empty_folder: Path) -> Matrix:
    entry, origin = entry_in(manifest), manifest.source
    if entry.model.get("trust_remote_code") and not given.trust_remote_code:
        raise UsageError("it was built with the model's own code.\nIf you trust that, pass --trust-remote-code.")
    source, *commit = _place(given.source, origin.hub, origin.commit, origin.folder, "--source")
    model = {**entry.model, "source": source, "revision": commit[0] if commit else None, "base": None}
    if origin.adapter_files:
        model["base"] = "@".join(_place(given.base, origin.base_hub, origin.base_commit, origin.base_folder, "--base"))
    files = _files(entry, given.files)
    target = {**entry.target, **files, "toolchain": setup.toolchain.name}
    data = {"models": [model], "targets": [target], "toolchains": dict(setup.own)}
    matrix = load_matrix(Document("its manifest", empty_folder, data), FORMATS, setup.runtime.name)
    named = {option for option, value in matrix.requests[0].target if isinstance(value, Path)}
    if matrix.requests[1:] or named - files.keys():
        raise UsageError("its manifest asks for more than one cell, or for a file of this machine.\nDo not trust it.")
    return matrix


def require_same_source(cell: Cell, ledger: Ledger, manifest: Manifest) -> None:
    """Of folders. A commit on the Hub cannot change."""
    for key, node in source_nodes(cell).items():
        if isinstance(node, LocalFiles) and (record := ledger.record(node)):
            then = {file.name: file.sha256 for file in getattr(manifest.source, key)}
            now = {name: file.sha256 for name, file in record.files.items()}
            kinds = {
                "other contents in": [name for name in then if now.get(name, then[name]) != then[name]],
                "no": [name for name in then if name not in now],
                "an added": [name for name in now if name not in then],
            }
            if faults := [f"{kind} {some_of(names)}" for kind, names in kinds.items() if names]:
                folder = min((path.parent for path in node.paths.values()), key=lambda path: len(path.parts))
                raise UsageError(
                    f"{folder} is not what it was built from: it has {'; '.join(faults)}.\n"
                    "Name that version of the model."
                )
