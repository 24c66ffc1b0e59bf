"""Errors that users see. Each message gives the cause and then, on its own line, the remedy."""


class FarmError(Exception):
    """Something could not be built."""

    exit_status = 1


class OutOfMemoryError(FarmError):
    """A step was killed at its memory limit."""


class SkippedError(FarmError):
    """The fault lies in this machine, not in the cell."""


class UsageError(FarmError):
    """The command line, matrix or lock is wrong."""

    exit_status = 2
