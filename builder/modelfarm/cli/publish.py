"""`modelfarm publish`."""

from __future__ import annotations

import json
import os
import sys
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from modelfarm.core.errors import UsageError
from modelfarm.core.events import Events
from modelfarm.core.units import show_size
from modelfarm.driver.background import opening_session
from modelfarm.driver.setups import setup_of
from modelfarm.publish.card import model_card, modelfile, usual_gguf
from modelfarm.publish.destinations import Folder, Repository
from modelfarm.publish.layout import CARD, MODELFILE, Item, Layout, lay_out
from modelfarm.publish.lineage import inherited
from modelfarm.publish.selection import chosen_artifacts
from modelfarm.publish.splitting import split
from modelfarm.sources.model import HUB_ID
from modelfarm.store.artifact import Artifact
from modelfarm.store.runs import starting_run

from .progress import harmless, showing_progress
from .table import table
from .wiring import store_from


def _require_usage(arguments: Namespace) -> None:
    if arguments.repo and not (HUB_ID.fullmatch(arguments.repo) and "/" in arguments.repo):
        raise UsageError(f"--repo {arguments.repo} is not a repository's name.\nWrite it as --repo owner/name.")
    if not arguments.dry_run and arguments.out:
        raise UsageError("--out is where --dry-run writes, and nothing was uploaded.\nAdd --dry-run, or drop --out.")
    if not arguments.dry_run and not arguments.repo:
        raise UsageError("no repository is named.\nPass --repo owner/name, or --dry-run to see the folder first.")


def _destination(arguments: Namespace, model: str, events: Events) -> Folder | Repository:
    if not arguments.dry_run:
        return Repository(arguments.repo, arguments.public, arguments.replace, events)
    usual = Path("published", Path(arguments.repo or model).name)
    return Folder(Path(os.path.expanduser(arguments.out or usual)).resolve())


def _publish(arguments: Namespace, events: Events) -> tuple[str, Layout]:
    store = store_from(arguments)
    artifacts = chosen_artifacts(arguments.artifacts, arguments.allow_unverified, store.hashes)
    metadata = inherited(artifacts[0], store, events)
    if arguments.licence and arguments.licence.lower() != metadata.get("license"):
        metadata = {key: value for key, value in metadata.items() if not key.startswith("license")}
        metadata["license"] = arguments.licence.lower()
    if "license" not in metadata:
        if arguments.public:
            raise UsageError("the model's licence is not known.\nGive it, as --licence apache-2.0 or unknown.")
        events.noticed("The model's licence is not known, so the card states none. --licence gives one.")
    destination = _destination(arguments, artifacts[0].manifest.model, events)
    destination.prepare()
    with starting_run(store) as scratch, ExitStack() as sessions:

        def in_parts(artifact: Artifact, file: Path) -> dict[str, Path]:
            setup = setup_of(artifact.manifest, events, arguments.runtime, arguments.python)
            session = sessions.enter_context(opening_session(store, setup.runtime, events))
            return split(file, arguments.split_above, setup, session)

        layout = lay_out(artifacts, arguments.split_above, in_parts, scratch.folder)
        layout.add(CARD, Item.of(model_card(layout, metadata, arguments.repo).encode()))
        if usual := usual_gguf(layout):
            layout.add(MODELFILE, Item.of(modelfile(usual).encode()))
        return destination.receive(layout.files, f"Add {', '.join(cell.name for cell in layout.cells)}"), layout


def run(arguments: Namespace) -> int:
    _require_usage(arguments)
    with showing_progress() as events:
        where, layout = _publish(arguments, events)
    files, readable = sorted(layout.files.items()), sys.stderr if arguments.json else sys.stdout
    print(table(["file", ">size"], [[name, show_size(item.size)] for name, item in files]), file=readable)
    done = "Nothing was uploaded. The folder is" if arguments.dry_run else "Published at"
    print(harmless(f"\n{done} {where}"), file=readable)
    if arguments.json:
        listing = [{"name": name, "size": item.size, "sha256": item.sha256} for name, item in files]
        print(json.dumps({"path" if arguments.dry_run else "url": where, "files": listing}, indent=2))
    return 0
