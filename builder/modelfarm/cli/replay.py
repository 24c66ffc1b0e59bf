"""`modelfarm replay`."""

from __future__ import annotations

import json
import sys
from argparse import Namespace

from modelfarm.api.setup import job_for
from modelfarm.backends import FORMATS
from modelfarm.core.errors import FarmError, UsageError, explained
from modelfarm.core.events import Events
from modelfarm.driver.setups import setup_of
from modelfarm.matrix.document import Document
from modelfarm.matrix.load import load_matrix
from modelfarm.replay.asking import Given, entry_in
from modelfarm.replay.comparing import Outcome, compare
from modelfarm.replay.rebuilding import rebuild
from modelfarm.store.artifact import Manifest, open_artifact, read_manifest

from .progress import harmless, showing_progress
from .wiring import options_from, store_from


def _replay(manifest: Manifest, arguments: Namespace, events: Events) -> Outcome:
    entry_in(manifest)
    own = load_matrix(Document.read(arguments.toolchains), FORMATS, "docker").toolchains if arguments.toolchains else {}
    setup = setup_of(manifest, events, arguments.runtime, arguments.python, arguments.allow_unsandboxed_code, own)
    job = job_for(options_from(arguments, events), setup.runtime)
    out = job.out if arguments.out else None
    given = Given(arguments.source, arguments.base, arguments.file, arguments.trust_remote_code)
    return compare(manifest, rebuild(manifest, setup, given, job, out), setup.differences(manifest))


def run(arguments: Namespace) -> int:
    path = arguments.manifest.expanduser()
    artifact = None if path.suffix == ".json" else open_artifact(path)
    manifest = artifact.manifest if artifact else read_manifest(path)
    try:
        if artifact:  # or the answer would be of other files than the folder's
            artifact.check(store_from(arguments).hashes)
        with showing_progress() as events:
            outcome = _replay(manifest, arguments, events)
    except (FarmError, OSError) as error:
        if arguments.json and not isinstance(error, UsageError):
            print(json.dumps({"id": manifest.id, "same": False, "result": "failed", "error": str(explained(error))}))
        raise
    lines = [f"{manifest.id}: {outcome.summary}.", *(f"  {detail}" for detail in outcome.details)]
    print(harmless("\n".join(lines)), file=sys.stderr if arguments.json else sys.stdout)
    if arguments.json:
        found = {"id": manifest.id, "same": outcome.is_same, "result": outcome.result, "details": outcome.details}
        print(json.dumps(found, indent=2))
    return int(not outcome.is_same)
