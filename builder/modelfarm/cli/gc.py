"""`modelfarm gc`."""

from __future__ import annotations

import json
import sys
from argparse import Namespace

from modelfarm.core.units import show_size
from modelfarm.driver.background import tidy_after_dead_runs
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.store.gc import own_bytes, sweep
from modelfarm.store.runs import dead_runs

from .wiring import store_from


def run(arguments: Namespace) -> int:
    store = store_from(arguments)
    killed = bool(dead_runs(store))
    found = sweep(store, arguments.older_than, arguments.max_size, arguments.dry_run)
    if killed and not arguments.dry_run:
        tidy_after_dead_runs(store, DockerRuntime())
    sizes = {
        "freed": own_bytes(found.leftovers + found.removed),
        "leftovers": own_bytes(found.leftovers),
        "could_free": own_bytes(found.kept),
        "in_use": own_bytes(found.in_use),
        "shared_with_exports": sum(entry.shared for entry in (*found.removed, *found.kept, *found.in_use)),
    }
    lines = {
        "leftovers": "{} of that was left by killed builds.",
        "could_free": "{} more could be freed, with --older-than AGE or --max-size SIZE.",
        "in_use": "{} is in use by a running build, and stays.",
        "shared_with_exports": "{} is shared with exports, and is not counted: it stays for as long as they do.",
    }
    readable = sys.stderr if arguments.json else sys.stdout
    print("Would free" if arguments.dry_run else "Freed", f"{show_size(sizes['freed'])} in {store.root}", file=readable)
    for name, line in lines.items():
        if sizes[name]:
            print(line.format(show_size(sizes[name])), file=readable)
    if arguments.json:
        print(json.dumps({"store": str(store.root), "dry_run": arguments.dry_run, **sizes}, indent=2))
    return 0
