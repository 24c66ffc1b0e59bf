"""`modelfarm check`."""

from __future__ import annotations

import json
from argparse import Namespace
from dataclasses import asdict, replace
from pathlib import Path

from modelfarm.backends import FORMATS
from modelfarm.core.errors import FarmError, UsageError
from modelfarm.core.events import Events
from modelfarm.core.graph import Toolchain
from modelfarm.core.suggest import suggestion
from modelfarm.core.units import show_size
from modelfarm.matrix.document import Document
from modelfarm.matrix.load import load_models
from modelfarm.sources.findings import ERROR, WARNING, Finding, errors_among
from modelfarm.sources.lock import Lock
from modelfarm.sources.remembered import Diagnosis
from modelfarm.sources.resolve import Resolver
from modelfarm.toolchains.table import default_toolchain, shipped_toolchains

from .progress import showing_progress
from .wiring import model_entry, runtime_from, store_from


def _toolchains(arguments: Namespace, events: Events) -> dict[str, Toolchain]:
    """For each format that is asked for, or for all."""
    formats = [wanted.partition(":")[0].strip().lower() for wanted in arguments.to] or list(FORMATS)
    for unknown in (name for name in formats if name not in FORMATS):
        raise UsageError(f"unknown format `{unknown}`.\n{suggestion(unknown, FORMATS)}")
    chosen = {}
    if arguments.toolchain:
        backends = {FORMATS[name].backend for name in formats}
        offered = {name: toolchain for name, toolchain in shipped_toolchains().items() if toolchain.backend in backends}
        if not (named := offered.get(arguments.toolchain)):
            raise UsageError(f"unknown toolchain `{arguments.toolchain}`.\n{suggestion(arguments.toolchain, offered)}")
        chosen = {name: named for name in formats if FORMATS[name].backend == named.backend}
    if chosen and (not arguments.to or len(chosen) == len(formats)):
        return chosen
    runtime = runtime_from(arguments, events).name
    return {name: default_toolchain(FORMATS[name].backend, runtime) for name in formats} | chosen


def _print(name: str, found: Diagnosis, findings: list[Finding]) -> None:
    if shape := found.shape:
        print(f"{name}: {found.config['architectures'][0]}, {show_size(shape.weight_bytes)} of weights")
    for finding in findings:
        print(f"\n{finding.level}: {finding.cause}.\n  {finding.remedy}")
    errors = len(errors_among(findings))
    print(f"\n{name} cannot be built: {errors} error{'s' * (errors > 1)}." if errors else "\nNo errors.")


def run(arguments: Namespace) -> int:
    (model,) = load_models(Document("check", Path.cwd(), {"models": [model_entry(arguments)]}))
    origin: dict[str, str] = {}
    with showing_progress() as events:
        toolchains = _toolchains(arguments, events)
        resolver = Resolver(store_from(arguments), Lock(None), events)
        try:
            found, files = resolver.examine(model)
            origin = files.origin
        except FarmError as error:
            found = Diagnosis([Finding.of(error)])
    # Unless a format is asked for, one that cannot take the model does not make the model wrong.
    level = ERROR if arguments.to or arguments.toolchain else WARNING
    objections = (
        FORMATS[name].objection(found.config, found.shape, toolchain)
        for name, toolchain in toolchains.items()
        if found.shape
    )
    findings = [*found.findings, *dict.fromkeys(replace(each, level=level) for each in objections if each)]
    if arguments.json:
        report = {"model": model.name, "ok": not errors_among(findings), "source": origin}
        print(json.dumps(report | {"findings": [asdict(finding) for finding in findings]}, indent=2))
    else:
        _print(model.name, found, findings)
    return int(bool(errors_among(findings)))
