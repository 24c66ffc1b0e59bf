"""`modelfarm certificates`."""

from __future__ import annotations

import os
from argparse import Namespace

from modelfarm.cluster.certificates import NAMES, expiry, write_certificates
from modelfarm.cluster.network import endpoint
from modelfarm.core.errors import UsageError

_MOST_DAYS = 36500


def run(arguments: Namespace) -> int:
    folder = arguments.folder.expanduser()
    if arguments.days > _MOST_DAYS:
        raise UsageError(f"--days {arguments.days} is over a hundred years.\nAsk for fewer.")
    present = [name for name in NAMES if os.path.lexists(folder / name)]
    if not present:
        write_certificates(folder, arguments.days)
    try:
        endpoint("localhost", folder).security()
    except UsageError as error:
        raise UsageError(f"{str(error).splitlines()[0]}\nNothing is replaced: name a new folder.") from None
    print(f"{folder} {'already held' if present else 'holds'} a farm's certificates, valid to {expiry(folder):%F}.")
    print("Copy it to each host, and pass it as --certificates. Whoever has it can run anything on the workers.")
    return 0
