"""llama-server on a Unix socket: the program that users will load the file with."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.step import Step, StepError, complaint

from . import tools

_SOCKET = "server.sock"


def ask(route: str, body: dict[str, Any] | None = None) -> Any:
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(_SOCKET)
        connection.request("POST" if body else "GET", route, json.dumps(body) if body else None)
        response = connection.getresponse()
        answer = response.read().decode(errors="replace")
    if response.status != 200:
        raise StepError(f"llama-server refused {route}: {answer[:400]}")
    return json.loads(answer)


def _healthy() -> bool:
    try:
        return bool(ask("/health"))
    except (OSError, StepError):
        return False


@contextlib.contextmanager
def serving(step: Step, model: Path, context: int, *options: str) -> Iterator[None]:
    # Repacking copies the weights into memory, which a few short prompts do not repay.
    common = ["--host", _SOCKET, "--jinja", "-np", 1, "--no-warmup", "--no-repack"]
    command = step.record("llama-server", *tools.inference_options(step, model, context), *common, *options)
    log = Path("server.log")
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not _healthy():
                if server.poll() is not None:
                    raise StepError(f"llama.cpp cannot load the file: {complaint(log.read_text(errors='replace'))}")
                time.sleep(0.02)
            yield
        finally:
            server.kill()
            print(log.read_text(errors="replace"))
            Path(_SOCKET).unlink(missing_ok=True)
