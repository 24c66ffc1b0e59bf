"""The port of a served model. It checks who is calling, and then passes bytes between them and the model's socket.

So the model's server needs no network, and never learns the API key.
"""

from __future__ import annotations

import hmac
import ipaddress
import json
import selectors
import socket
import socketserver
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from modelfarm.core.errors import UsageError

from .wire import connected

_LARGEST_REQUEST = 64 << 20
_SECONDS_OF_SILENCE = 60
_OPEN_ROUTES = ("/health", "/v2/health/ready")
_WITHHELD = ("authorization", "x-api-key", "connection", "content-length", "expect", "keep-alive", "upgrade")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def is_local_url(url: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(url).hostname or "")
    return False


def url_of(host: str, port: int) -> str:
    """One that works on this machine."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@dataclass(frozen=True)
class Access:
    key: str | None = None
    is_open: bool = False  # the user has chosen to have no key, whoever calls

    def is_key(self, given: str) -> bool:
        return self.key is not None and hmac.compare_digest(given.encode(errors="replace"), self.key.encode())


class _Handler(BaseHTTPRequestHandler):
    server: Gate
    protocol_version = "HTTP/1.1"
    timeout = _SECONDS_OF_SILENCE
    disable_nagle_algorithm = True

    def _objection(self) -> tuple[int, str] | None:
        access, headers = self.server.access, self.headers
        length = headers.get("Content-Length", "0")
        if access.key:
            given = headers.get("X-Api-Key") or headers.get("Authorization", "").partition(" ")[2]
            # Browsers ask for leave to send a key before they send it.
            is_free = self.command == "OPTIONS" or (self.command == "GET" and self.path in _OPEN_ROUTES)
            if not (is_free and length == "0") and not access.is_key(given.strip()):
                return 401, "the API key is missing or wrong. Send it as `Authorization: Bearer KEY`"
        elif not access.is_open:
            # Any web page can make a browser call loopback, or point a name of its own at it.
            named = (f"//{headers.get('Host', 'localhost')}", headers.get("Origin", "//localhost"))
            if not all(map(is_local_url, named)):
                return 403, "without an API key, only this machine's own programs and pages may call"
        if "Transfer-Encoding" in headers or not length.isdecimal():
            return 411, "a request needs a Content-Length"
        if len(length) > 12 or int(length) > _LARGEST_REQUEST:
            return 413, f"a request may take {_LARGEST_REQUEST >> 20} MiB"
        return None

    def _refuse(self, status: int, message: str) -> None:
        body = json.dumps({"error": {"code": status, "message": message}}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)
        # Closing with a body unread resets the connection, and the client may then lose this answer.
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.settimeout(1)
        for _ in range(_LARGEST_REQUEST >> 16):
            if not self.connection.recv(1 << 16):
                break

    def _request(self) -> bytes:
        """One request to a connection, so that none can follow it unchecked."""
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kept = [
            (name, " ".join(value.split())) for name, value in self.headers.items() if name.lower() not in _WITHHELD
        ]
        headers = "".join(f"{name}: {value}\r\n" for name, value in (*kept, ("Content-Length", len(body))))
        return f"{self.command} {self.path} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n".encode("latin-1") + body

    def _relay(self, model: socket.socket) -> None:
        with selectors.DefaultSelector() as watched:
            watched.register(model, selectors.EVENT_READ)
            watched.register(self.connection, selectors.EVENT_READ)
            while True:
                for ready, _ in watched.select():
                    # If the client leaves, the model is left too, and stops working for it.
                    if not (data := (model if ready.fileobj is model else self.connection).recv(1 << 16)):
                        return
                    if ready.fileobj is model:
                        self.connection.sendall(data)

    def _pass(self) -> None:
        self.close_connection = True
        if objection := self._objection():
            return self._refuse(*objection)
        request = self._request()
        try:
            model = connected(self.server.model)
        except OSError:
            return self._refuse(503, "the model is not running")
        with model:
            model.sendall(request)
            return self._relay(model)

    do_GET = do_HEAD = do_POST = do_DELETE = do_OPTIONS = _pass

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def log_message(self, *_: Any) -> None: ...


class Gate(socketserver.ThreadingTCPServer):
    """It takes its port at once, so that a busy one is noticed before a model is loaded."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 128
    model: Path

    def __init__(self, host: str, port: int, access: Access) -> None:
        self.access, self.address_family = access, socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UsageError(
                f"port {port} of {host} cannot be used: {error.strerror}.\n"
                "Choose another --port (0 picks a free one), or a --host of this machine."
            ) from None
        self.url = url_of(host, self.server_address[1])
