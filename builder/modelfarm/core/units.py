from __future__ import annotations

import re

MIB = 1 << 20
GIB = 1 << 30


def parse_size(text: str) -> int:
    """Binary multiples, as Docker reads them: 512M, 1.5G, 2GiB."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt])(?:i?b)?", text.strip().lower())
    if not found:
        raise ValueError(text)
    return int(float(found.group(1)) * 1024 ** ("kmgt".index(found.group(2)) + 1))


def show_size(size: float) -> str:
    if size >= GIB:
        return f"{size / GIB:.2f} GiB"
    return f"{size / MIB:.0f} MiB" if size >= MIB else f"{size / 1024:.0f} KiB"


def show_seconds(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else f"{int(seconds) // 60} min {int(seconds) % 60} s"
