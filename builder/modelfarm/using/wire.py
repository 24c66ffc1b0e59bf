"""HTTP to a running model."""

from __future__ import annotations

import json
import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any

BROKEN = (OSError, HTTPException)
_HEALTH_SECONDS = 5


def connected(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        # A socket's address holds about a hundred bytes, fewer than the path of some stores.
        with tempfile.TemporaryDirectory(dir="/tmp") as short:
            os.symlink(path, f"{short}/socket")
            connection.connect(f"{short}/socket")
    except OSError:
        connection.close()
        raise
    return connection


@contextmanager
def response_to(
    path: Path, route: str, body: Mapping[str, Any] | None = None, timeout: float | None = None
) -> Iterator[HTTPResponse]:
    """Leaving the context closes the connection, which stops the model's work on it."""
    with closing(HTTPConnection("localhost")) as connection:
        connection.sock = connected(path)
        connection.sock.settimeout(timeout)
        connection.request(
            "POST" if body else "GET", route, json.dumps(body) if body else None, {"Content-Type": "application/json"}
        )
        with connection.getresponse() as response:
            yield response


def is_healthy(path: Path) -> bool:
    try:
        with response_to(path, "/health", timeout=_HEALTH_SECONDS) as response:
            return response.status == 200
    except BROKEN:
        return False
