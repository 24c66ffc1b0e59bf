"""`modelfarm scheduler`."""

from __future__ import annotations

from argparse import Namespace
from contextlib import suppress

from modelfarm.cluster.network import endpoint
from modelfarm.cluster.scheduler import serve

from .progress import PlainLines


def run(arguments: Namespace) -> int:
    with suppress(KeyboardInterrupt):
        serve(endpoint(arguments.listen, arguments.certificates), arguments.worker_timeout, PlainLines())
    return 0
