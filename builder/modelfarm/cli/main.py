"""The entry point, and the one place where errors become messages."""

from __future__ import annotations

import importlib
import os
import signal
import sys
from collections.abc import Sequence

from modelfarm.core.errors import FarmError, explained

from .parser import make_parser

_MODULES = {"convert": "build"}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    # `docker compose stop` and CI time-outs then clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        module = importlib.import_module(f"{__package__}.{_MODULES.get(arguments.command, arguments.command)}")
        return int(module.run(arguments))
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except (FarmError, OSError) as error:
        print(explained(error), file=sys.stderr)
        return explained(error).exit_status
    except KeyboardInterrupt:
        print("Interrupted. Finished steps are kept, and the next build resumes.", file=sys.stderr, flush=True)
        os._exit(128 + signal.SIGINT)  # without waiting for download threads
