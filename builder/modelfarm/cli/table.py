"""Aligned columns that never wrap, so that they stay whole in logs and can be searched."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len

from .progress import harmless


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A heading that starts with `>` aligns its column to the right."""
    right = [title.startswith(">") for title in heading]
    lines = [[title.removeprefix(">") for title in heading], *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(text: str, width: int, to_right: bool) -> str:
        space = " " * (width - cell_len(text))
        return space + text if to_right else text + space

    return harmless("\n".join("  ".join(map(padded, line, widths, right)).rstrip() for line in lines))


def grouped(messages: Sequence[tuple[str, str]], heading: str) -> str:
    """Each distinct message once, under the names that it applies to."""
    names: dict[str, list[str]] = {}
    for name, message in messages:
        names.setdefault(message, []).append(name)
    blocks = [
        f"{heading} {', '.join(ids[:3])}{f' and {len(ids) - 3} more' if len(ids) > 3 else ''}\n  "
        + message.replace("\n", "\n  ")
        for message, ids in names.items()
    ]
    return harmless("".join(f"\n{block}\n" for block in blocks))
