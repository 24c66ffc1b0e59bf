"""The arguments of `report`, `publish`, `replay` and `completion`. It imports nothing heavy."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

Number = Callable[[str], int]
_JSON = "print only JSON to standard output"


def _report(parser: ArgumentParser, size: Number) -> None:
    add = parser.add_argument
    add("folder", nargs="?", metavar="DIR", help="a build's --out folder (default: ./artifacts)")
    add("--out", default="artifacts", metavar="DIR", help="the same, as `build` spells it")
    add("--html", metavar="FILE", help="write the page here, or to standard output with -")
    add("--markdown", metavar="FILE", help="write the summary here, or to standard output with -")
    add("--memory", type=size, metavar="SIZE", help="say which cell to take for this much memory, such as 8G")


def _publish(parser: ArgumentParser, size: Number) -> None:
    add = parser.add_argument
    add("artifacts", nargs="+", metavar="ARTIFACT", help="cells of one model, or the model's folder for all")
    add("--repo", metavar="OWNER/NAME", help="the repository on the Hub; it is made if need be")
    add("--public", action="store_true", help="let everyone see it (default: private)")
    add("--dry-run", action="store_true", help="write the folder to --out, and upload nothing")
    add("--out", type=Path, metavar="DIR", help="a new folder for --dry-run (default: ./published/NAME)")
    add("--licence", "--license", metavar="ID", help="such as apache-2.0 (default: that of the model's own card)")
    add("--allow-unverified", action="store_true", help="publish cells that are not verified; the card says so")
    add("--replace", action="store_true", help="replace files that the repository already has")
    add("--split-above", type=size, default="45G", metavar="SIZE", help="split larger GGUF files (default: 45G)")
    add("--json", action="store_true", help=_JSON)


def _replay(parser: ArgumentParser, size: Number, count: Number) -> None:
    add = parser.add_argument
    add("manifest", type=Path, metavar="MANIFEST", help="a manifest, or a cell's folder")
    add("--source", type=Path, metavar="DIR", help="the model's folder, if it was not built from the Hub")
    add("--base", type=Path, metavar="DIR", help="the folder of an adapter's base, likewise")
    add("--file", type=Path, action="append", default=[], metavar="FILE", help="a calibration text or matrix it used")
    add("--toolchains", type=Path, metavar="FILE", help="a matrix that defines its builder's own toolchain")
    add("--out", type=Path, metavar="DIR", help="keep the rebuilt cell under this folder")
    add("--memory", type=size, metavar="SIZE", help="for all steps together (default: 90%% of the host's)")
    add("--cpus", type=count, metavar="N", help="cores for all steps together (default: all)")
    add("--trust-remote-code", action="store_true", help="let the model's own Python run inside steps")
    add("--allow-unsandboxed-code", action="store_true", help="native runtime: run a trusted model's own code")
    add("--json", action="store_true", help=_JSON)


def add_ship_commands(
    command: Callable[[str, str], ArgumentParser], places: Callable[[ArgumentParser], None], size: Number, count: Number
) -> None:
    _report(command("report", "write the HTML and Markdown report of a build's cells"), size)
    _publish(publish := command("publish", "upload cells to the Hugging Face Hub, with a model card"), size)
    _replay(
        replay := command("replay", "rebuild a cell from its manifest, and say whether it is the same"), size, count
    )
    places(publish)
    places(replay)
    command("completion", "print a shell's completion script").add_argument("shell", choices=["bash", "zsh", "tcsh"])
