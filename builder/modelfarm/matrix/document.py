"""A YAML file as plain lists, dicts and strings, with the line that each value came from.

Every scalar stays the text that was typed, so `24.10` and `no` are never changed by a guess about their type.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from json import detect_encoding
from pathlib import Path
from typing import Any

import yaml

from modelfarm.core.errors import UsageError
from modelfarm.toolchains.table import YamlLoader

MOST_BYTES = 1 << 20
MOST_DEPTH = 16
MOST_VALUES = 100_000

Place = tuple[str | int, ...]


class Document:
    """Collects mistakes, so that all are reported at once."""

    def __init__(self, name: str, folder: Path, data: Any = None) -> None:
        self.name, self.folder, self.data = name, folder, data
        self._lines: dict[Place, int] = {}
        self._mistakes: dict[tuple[int, str], None] = {}

    @classmethod
    def read(cls, path: Path) -> Document:
        document = cls(str(path), path.parent.resolve())
        try:
            with path.open("rb") as file:
                text = file.read(MOST_BYTES + 1)
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}.\nName a matrix file, or use `modelfarm convert`.") from None
        if len(text) > MOST_BYTES:
            raise UsageError(f"{path} is larger than 1 MiB.\nUse lists as axes, or split the matrix.")
        if pasted := re.search(r"(?m)^[ -]*[\xa0\u3000]", decoded := text.decode(detect_encoding(text), "replace")):
            line = decoded.count("\n", 0, pasted.end()) + 1
            raise UsageError(f"{path}:{line}: it is indented with a no-break or wide space.\nUse ordinary spaces.")
        try:
            document._refuse_deep_nesting(text)
            document.data = document._plain(yaml.compose(text, YamlLoader), ())
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            if "nesting depth" in str(error.problem):  # libyaml's own limit can be met first, as it reads ahead
                raise document._too_large(line) from None
            raise UsageError(
                f"{path}:{line}: {error.problem}.\nIndent with spaces, and quote values that hold `: `, `*` or `#`."
            ) from None
        except yaml.YAMLError:
            raise UsageError(f"{path} is not UTF-8 text.\nSave it as UTF-8.") from None
        return document

    def _too_large(self, line: int) -> UsageError:
        return UsageError(
            f"{self.name}:{line}: a matrix may nest {MOST_DEPTH} deep and hold {MOST_VALUES} values.\nSimplify it."
        )

    def _refuse_deep_nesting(self, text: bytes) -> None:
        """Composing recurses in C, and would crash before any later check."""
        depth = 0
        for event in yaml.parse(text, YamlLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MOST_DEPTH:
                raise self._too_large(event.start_mark.line + 1 if event.start_mark else 1)

    def _plain(self, node: yaml.Node | None, place: Place) -> Any:
        if node is None:
            return None
        line = self._lines.setdefault(place, node.start_mark.line + 1)
        if len(place) > MOST_DEPTH or len(self._lines) > MOST_VALUES:  # aliases can do either
            raise self._too_large(line)
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*place, index)) for index, item in enumerate(node.value)]
        merged, own = {}, {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else "?"
            self._lines[(*place, name)] = key.start_mark.line + 1
            plain = self._plain(value, (*place, name))
            if name == "<<" and isinstance(plain, dict):
                merged = plain
            elif name in own:
                self.mistake((*place, name), f"`{name}` is given twice. Keep one, with a list for several values.")
            else:
                own[name] = plain
        return {name: value for name, value in (merged | own).items() if value is not None}

    def mistake(self, place: Sequence[str | int], message: str) -> None:
        lines = (self._lines.get(tuple(place[:length])) for length in range(len(place), -1, -1))
        self._mistakes[next(filter(None, lines), 0), message] = None

    def raise_mistakes(self) -> None:
        if self._mistakes:
            ordered = sorted(self._mistakes, key=lambda mistake: mistake[0])
            raise UsageError("\n".join(f"{self.name}{f':{line}' if line else ''}: {text}" for line, text in ordered))
