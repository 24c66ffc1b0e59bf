"""From parsed arguments to the objects that the commands work with."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from modelfarm.api.options import Options
from modelfarm.api.setup import runtime_for, store_for
from modelfarm.backends import FORMATS
from modelfarm.core.errors import UsageError
from modelfarm.core.events import Events
from modelfarm.matrix.document import Document
from modelfarm.matrix.load import Matrix, load_matrix
from modelfarm.runtimes.base import Runtime
from modelfarm.store.store import Store
from modelfarm.toolchains.table import shipped_toolchains


def _is_folder(toolchain: str | None) -> bool:
    return bool(toolchain and "/" in toolchain)


def options_from(arguments: Namespace, events: Events) -> Options:
    """Of any command: what it has no argument for keeps its default."""
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    if _is_folder(given.get("toolchain")):
        given.setdefault("runtime", "native")
    given |= {"verify": not given.get("no_verify"), "imatrix": not given.get("no_imatrix"), "events": events}
    return Options(**{field.name: given[field.name] for field in fields(Options) if field.name in given})


def store_from(arguments: Namespace) -> Store:
    return store_for(options_from(arguments, Events()))


def runtime_from(arguments: Namespace, events: Events) -> Runtime:
    return runtime_for(options_from(arguments, events))


def read_matrix(path: Path, runtime: Runtime) -> Matrix:
    return load_matrix(Document.read(path), FORMATS, runtime.name)


def _given(arguments: Namespace, *names: str) -> dict[str, object]:
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name, None)}


def model_entry(arguments: Namespace) -> dict[str, object]:
    """As a matrix would hold it."""
    if malformed := [pair for pair in arguments.special_token if "=" not in pair]:
        raise UsageError(f"--special-token {malformed[0]} names no role.\nWrite it as --special-token 'pad=[PAD]'.")
    tokens = dict(pair.split("=", 1) for pair in arguments.special_token)
    given = _given(arguments, "name", "revision", "ignore", "trust_remote_code", "base")
    return {"source": arguments.model, "special_tokens": tokens, **given}


def _takes(format: str, option: str, value: object) -> bool:
    if not (kind := FORMATS.get(format.lower())):
        return False
    if option == "toolchain":
        named = shipped_toolchains().get("llamacpp-installed" if value == "installed" else str(value))
        return bool(named and named.backend == kind.backend)
    return option in kind.model_fields


def _matrix_of_one_model(arguments: Namespace) -> Document:
    toolchains, options = {}, _given(arguments, "toolchain", "calibration", "imatrix_file", "gpu", "opset")
    if _is_folder(arguments.toolchain):
        toolchains["installed"] = {"extends": "llamacpp-installed", "path": arguments.toolchain}
        options["toolchain"] = "installed"
    targets: list[dict[str, object]] = []
    for wanted in arguments.to:
        name, _, listed = wanted.partition(":")
        if not (precisions := listed.replace(",", " ").split()):
            raise UsageError(f"--to {wanted} names no precision.\nWrite it as --to gguf:Q4_K_M,Q8_0.")
        targets.append({"format": name.strip(), "precision": precisions})
    for option, value in options.items():
        # An option that suits no format goes to all, and the loader says what is wrong with it.
        for target in [target for target in targets if _takes(str(target["format"]), option, value)] or targets:
            target[option] = value
    data = {"models": [model_entry(arguments)], "targets": targets, "toolchains": toolchains}
    return Document("convert", Path.cwd(), data)


def matrix_from(arguments: Namespace) -> Path | Document:
    return _matrix_of_one_model(arguments) if arguments.command == "convert" else Path(arguments.matrix)
