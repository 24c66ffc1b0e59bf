"""`modelfarm completion`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace, _SubParsersAction
from pathlib import Path

import shtab

from .parser import make_parser

_FOLDERS = ("DIR", "MODEL")
_FILES = ("FILE", "ARTIFACT", "MANIFEST")


def _offer_paths(parser: ArgumentParser) -> None:
    """By what each argument's help calls it."""
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for command in action.choices.values():
                _offer_paths(command)
        elif action.metavar in _FOLDERS:
            vars(action)["complete"] = shtab.DIRECTORY
        elif action.metavar in _FILES or action.type is Path:
            vars(action)["complete"] = shtab.FILE


def run(arguments: Namespace) -> int:
    _offer_paths(parser := make_parser())
    print(shtab.complete(parser, arguments.shell))
    return 0
