"""Errors that users see. Each message gives the cause and then, on its own line, the remedy."""

import errno

MAKE_ROOM = "Make room, as with `modelfarm gc --older-than 30d`, and build again; finished steps are kept."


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


def explained(error: FarmError | OSError) -> FarmError:
    if isinstance(error, FarmError):
        return error
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        path = error.filename2 or error.filename
        return FarmError(f"the disk is full{f' at {path}' if path else ''}.\n{MAKE_ROOM}")
    return FarmError(f"{error}.\nCheck that path and its permissions.")
