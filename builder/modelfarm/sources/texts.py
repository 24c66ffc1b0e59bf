"""A model's small files, as clean UTF-8, and the changes made to them."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Mapping
from typing import Any

from .findings import MENDED, Finding, RefusedError
from .selection import read_object

CONFIG, TOKENIZER_CONFIG, TOKENIZER = "config.json", "tokenizer_config.json", "tokenizer.json"
GENERATION_CONFIG = "generation_config.json"
_LFS_POINTER = b"version https://git-lfs"
_TEXT_SUFFIXES = (".json", ".txt", ".jinja", ".md")


def lfs_pointer(name: str, start: bytes, size: int) -> Finding | None:
    if not start.startswith(_LFS_POINTER):
        return None
    return Finding(
        f"{name} is a Git LFS pointer ({size} bytes), not the file itself",
        "Run `git lfs pull` in that folder, then build again.",
    )


class Texts:
    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self.contents = dict(contents)
        self._parsed: dict[str, Any] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.contents

    def fork(self) -> Texts:
        other = Texts(self.contents)
        other._parsed = dict(self._parsed)
        return other

    def differing_from(self, earlier: Mapping[str, bytes]) -> dict[str, bytes]:
        return {name: content for name, content in self.contents.items() if earlier.get(name) != content}

    def text(self, name: str) -> str:
        """With line ends as Python's text files give them."""
        return self.contents[name].decode().replace("\r\n", "\n")

    def json(self, name: str) -> Any:
        """Not to be changed in place. An absent file reads as an empty object."""
        if name in self and name not in self._parsed:
            self._parsed[name] = read_object(name, self.contents.__getitem__)
        return self._parsed.get(name, {})

    def draft(self, name: str) -> dict[str, Any]:
        return dict(copy.deepcopy(self.json(name)))

    def write(self, name: str, value: Mapping[str, Any]) -> None:
        """A file keeps its bytes unless its meaning changes."""
        if value != self.json(name):
            self._parsed[name] = value
            text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
            self.contents[name] = text.encode(errors="backslashreplace")  # a lone surrogate stays a JSON escape

    def clean(self) -> Iterator[Finding]:
        """A file that cannot be read is reported and dropped, so that the others can still be examined."""
        for name in list(self.contents):
            try:
                yield from self._clean(name)
            except RefusedError as error:
                del self.contents[name]
                self._parsed.pop(name, None)
                yield from error.findings

    def _clean(self, name: str) -> Iterator[Finding]:
        content = self.contents[name]
        if pointer := lfs_pointer(name, content, len(content)):
            raise RefusedError(pointer)
        if not name.endswith(_TEXT_SUFFIXES):
            return
        encoding = json.detect_encoding(content)
        try:
            self.contents[name] = content.decode(encoding, "replace" if name == "README.md" else "strict").encode()
        except UnicodeDecodeError as error:
            raise RefusedError(
                Finding(f"{name} is not UTF-8 text (at byte {error.start})", "Save it as UTF-8.")
            ) from None
        if self.contents[name] != content:
            how = {"utf-8": "bytes that are not UTF-8", "utf-8-sig": "a byte-order mark"}.get(
                encoding, encoding.upper()
            )
            yield Finding(f"{name} was saved with {how}, and is read as plain UTF-8", "Save it as UTF-8.", MENDED)
        kind = list if name == "modules.json" else dict
        if name.endswith(".json") and not isinstance(self.json(name), kind):
            what = "list" if kind is list else "object"
            raise RefusedError(Finding(f"{name} does not hold a JSON {what}", "Correct it, or download it again."))


def text_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a model's language part."""
    nested = config.get("text_config")
    return {**config, **nested} if isinstance(nested, dict) else dict(config)
