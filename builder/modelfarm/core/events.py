"""How the lower layers tell the user what is going on."""

from __future__ import annotations


class Events:
    """Says nothing. The command line overrides it. Calls come from several threads."""

    def started(self, label: str) -> None: ...

    def progressed(self, label: str, fraction: float | None, activity: str) -> None: ...

    def finished(self, label: str, seconds: float, failed: bool) -> None: ...

    def noticed(self, message: str) -> None: ...
