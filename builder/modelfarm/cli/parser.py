"""The command line. It imports nothing heavy, so that --help is instant."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from modelfarm import __version__
from modelfarm.core.units import parse_size

from .parser_cluster import add_cluster_commands, add_cluster_options
from .parser_ship import add_ship_commands
from .parser_use import add_use_commands


class _Parser(argparse.ArgumentParser):
    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        """A name or a path may begin with a dash, which argparse would take for an option's."""
        words: list[str] = []
        for word in sys.argv[1:] if args is None else args:
            is_dashed = re.match(r"-[^-]", word) and word != "-h"
            if is_dashed and words[-1:] in (["--name"], ["--only"]):
                words[-1] += f"={word}"
            else:
                words.append(f"./{word}" if is_dashed and os.path.exists(word) else word)
        return super().parse_known_args(words, namespace)


def _size(text: str) -> int:
    try:
        if size := parse_size(text):
            return size
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"`{text}` is not a size; write one such as 512M or 8G")


def _age(text: str) -> float:
    """In seconds."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"`{text}` is not an age; write one such as 12h or 30d")
    return float(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}[found[2]]


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above 0")
    return int(text)


def _store_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store", type=Path, metavar="DIR", help="where steps' results are kept (default: ~/.cache/modelfarm/store)"
    )


def _place_options(parser: argparse.ArgumentParser) -> None:
    _store_option(parser)
    parser.add_argument(
        "--runtime", choices=["docker", "native"], help="where steps run (default: docker if an engine answers)"
    )
    parser.add_argument(
        "--accept-nvidia-licence",
        "--accept-nvidia-license",
        action="store_true",
        help="allow toolchains that hold NVIDIA's software",
    )
    parser.add_argument(
        "--python", help="native runtime: use this Python and its packages, or `current`, and install none"
    )


def _build_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=Path("artifacts"), metavar="DIR", help="where to export (default: ./artifacts)")
    _place_options(parser)
    add(
        "--memory",
        type=_size,
        metavar="SIZE",
        help="for all steps together, such as 512M (default: 90%% of the host's)",
    )
    add("--cpus", type=_count, metavar="N", help="cores for all steps together (default: all)")
    add("--no-imatrix", action="store_true", help="quantize without an importance matrix")
    add("--no-verify", action="store_true", help='skip the checks; manifests then say "unverified"')
    add("--allow-unsandboxed-code", action="store_true", help="native runtime: run a trusted model's own code")
    add_cluster_options(parser, _count)
    add("--json", action="store_true", help="print only JSON to standard output")


def _model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hub id or a folder")
    add("--revision", help="a branch, tag or commit on the Hub")
    add("--ignore", action="append", metavar="GLOB", help="files to leave out; may be repeated")
    add("--special-token", action="append", default=[], metavar="ROLE=TOKEN", help="such as pad=[PAD]; may be repeated")
    add("--base", metavar="MODEL", help="an adapter's base, in place of the one that it names")
    add("--trust-remote-code", action="store_true", help="let the model's own Python run inside steps")


def _matrix_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("matrix", type=Path, metavar="MATRIX.yaml")
    parser.add_argument(
        "--only", action="append", default=[], metavar="GLOB", help="only the cells whose id matches; may be repeated"
    )
    parser.add_argument("--update", action="store_true", help="pin the Hub models to their newest commits again")
    _build_options(parser)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="modelfarm",
        description="Convert Hugging Face models in pinned toolchains, and check each file against the original.",
        epilog="Example: modelfarm convert HuggingFaceTB/SmolLM2-135M-Instruct --to gguf:Q4_K_M,Q8_0",
    )
    parser.add_argument("--version", action="version", version=f"modelfarm {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    convert = command("convert", "build one model, with no matrix file")
    _model_options(convert)
    convert.add_argument(
        "--to",
        action="append",
        required=True,
        metavar="FORMAT:PRECISIONS",
        help="such as gguf:Q4_K_M,Q8_0; may be repeated",
    )
    convert.add_argument("--name", help="for its cells and files (default: the model's own)")
    convert.add_argument("--toolchain", help="a name from `modelfarm images list`, or the folder of a llama.cpp")
    convert.add_argument("--calibration", metavar="FILE", help="your own text for the importance matrix")
    convert.add_argument("--imatrix-file", metavar="FILE", help="a ready importance matrix")
    convert.add_argument("--gpu", action="append", help="build engines for this GPU, such as sm86; may be repeated")
    convert.add_argument("--opset", metavar="N", help="of an ONNX graph")
    _build_options(convert)

    _matrix_options(command("build", "build every cell of a matrix"))
    _matrix_options(plan := command("plan", "show what a build would run and why, and run nothing"))
    plan.add_argument("--github-matrix", action="store_true", help="print what is left as jobs of GitHub Actions")

    check = command("check", "diagnose a model from its configs and headers, without downloading its weights")
    _model_options(check)
    check.add_argument("--to", action="append", default=[], metavar="FORMAT", help="such as gguf; may be repeated")
    check.add_argument("--toolchain", help="a name from `modelfarm images list` (default: each format's own)")
    check.add_argument("--json", action="store_true", help="print only JSON to standard output")
    _place_options(check)

    add_use_commands(command, _size)

    images = command("images", "list, render or build toolchains")
    images.add_argument(
        "action", choices=["list", "render", "build", "base"], help="`base` pulls or bootstraps only the base image"
    )
    images.add_argument(
        "names", nargs="*", metavar="TOOLCHAIN", help="default: all; for `build`, those that builds use by default"
    )
    images.add_argument("--matrix", type=Path, metavar="FILE", help="take the toolchains that this matrix uses")
    images.add_argument(
        "--out",
        type=Path,
        default=Path("dockerfiles"),
        metavar="DIR",
        help="where `render` writes (default: ./dockerfiles)",
    )
    images.add_argument("--json", action="store_true", help="`list` as JSON")
    _place_options(images)

    gc = command("gc", "free space in the store")
    _store_option(gc)
    gc.add_argument("--older-than", type=_age, metavar="AGE", help="remove what was last used before, such as 30d")
    gc.add_argument(
        "--max-size",
        type=lambda text: 0 if text == "0" else _size(text),
        metavar="SIZE",
        help="remove the least recently used down to this size",
    )
    gc.add_argument("--dry-run", action="store_true", help="say what would go, and remove nothing")
    gc.add_argument("--json", action="store_true", help="print only JSON to standard output")

    add_ship_commands(command, _place_options, _size, _count)
    add_cluster_commands(command, _size, _count, _age)
    _place_options(command("doctor", "check that this machine can build"))
    command("schema", "print the JSON Schema of matrix files")
    return parser
