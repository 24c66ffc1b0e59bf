"""The command line of a farm of many hosts."""

from __future__ import annotations

import os
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

Parse = Callable[[str], float]


def _from_environment(parser: ArgumentParser, option: str, metavar: str, summary: str, kind: type = str) -> None:
    variable = f"MODELFARM{option[1:].replace('-', '_').upper()}"
    default = os.environ.get(variable) or None
    parser.add_argument(option, type=kind, metavar=metavar, default=default, help=f"{summary} (or {variable})")


def _certificates_option(parser: ArgumentParser) -> None:
    _from_environment(parser, "--certificates", "DIR", "from `modelfarm certificates`; needed beyond loopback", Path)


def _sharing_options(parser: ArgumentParser) -> None:
    _from_environment(parser, "--shared-store", "PLACE", "a folder or s3://BUCKET/FOLDER that machines share")
    _from_environment(parser, "--registry", "REPOSITORY", "pass images through it, not through the shared store")
    _certificates_option(parser)


def add_cluster_options(parser: ArgumentParser, count: Parse) -> None:
    parser.add_argument("--cluster", metavar="ADDRESS", help="run the steps on the workers of this scheduler")
    parser.add_argument("--wait-for-workers", type=count, metavar="N", help="plan only once that many have joined")
    _sharing_options(parser)


def add_cluster_commands(command: Callable[[str, str], ArgumentParser], size: Parse, count: Parse, age: Parse) -> None:
    scheduler = command("scheduler", "be the place where workers and builds meet")
    add = scheduler.add_argument
    add("--listen", default="127.0.0.1", metavar="HOST[:PORT]", help="this machine's address (default: 127.0.0.1:8786)")
    add("--worker-timeout", type=age, default=60, metavar="TIME", help="give up on a silent worker (default: 60s)")
    _certificates_option(scheduler)

    worker = command("worker", "offer this host's cores, memory and GPUs to a cluster")
    add = worker.add_argument
    add("scheduler", metavar="ADDRESS", help="the scheduler's HOST[:PORT]")
    add("--name", help="for progress and messages (default: the host's)")
    add("--listen", metavar="HOST[:PORT]", help="where the scheduler reaches it (default: any port on the route there)")
    add("--store", type=Path, metavar="DIR", help="its cache, trimmed when space is short (default: in its home)")
    add("--runtime", choices=["docker", "native"], help="where steps run (default: docker if an engine answers)")
    add("--memory", type=size, metavar="SIZE", help="for all steps together (default: 90%% of the host's)")
    add("--cpus", type=count, metavar="N", help="cores for all steps together (default: all)")
    own_code = worker.add_mutually_exclusive_group().add_argument
    own_code("--allow-unsandboxed-code", action="store_true", help="native runtime: run a trusted model's own code")
    own_code("--no-model-code", action="store_true", help="run no model's own code, even in a container")
    _sharing_options(worker)

    certificates = command("certificates", "make the certificates that a cluster's machines know each other by")
    certificates.add_argument("folder", type=Path, metavar="DIR")
    certificates.add_argument("--days", type=count, default=730, metavar="N", help="until they expire (default: 730)")
