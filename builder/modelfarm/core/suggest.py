from __future__ import annotations

import difflib
from collections.abc import Iterable


def suggestion(word: str, known: Iterable[str]) -> str:
    """The remedy for a word that is not one of the known ones."""
    spelled = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower(), spelled, n=1):
        return f"Did you mean `{spelled[close[0]]}`?"
    return f"Choose from {', '.join(spelled.values())}."
