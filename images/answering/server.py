"""JSON routes on the step's socket. The model takes one request at a time."""

from __future__ import annotations

import json
import socketserver
import threading
import traceback
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any

from . import SOCKET

Json = dict[str, Any]
# Given a request and a function that streams an event. Returns the answer, or None if it has streamed it.
Route = Callable[[Json, Callable[[Json], None]], "Json | None"]


class BadRequestError(Exception):
    """Its message is for the client."""


class Handler(BaseHTTPRequestHandler):
    server: Server
    _is_streaming = False

    def _answer(self, status: int, body: Json) -> None:
        if self._is_streaming:
            return self._stream(body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
        return None

    def _refuse(self, status: int, message: str) -> None:
        self._answer(status, {"error": {"code": status, "message": message}})

    def _stream(self, event: Json) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def other_route(self, body: bytes) -> None:
        self._refuse(404, f"this model answers POST to {', '.join(self.server.routes)}")

    def do_GET(self) -> None:
        if self.path == "/health":
            self._answer(200, {"status": "ok"})
        elif self.path == "/v1/models":
            model = {"id": self.server.name, "object": "model", "created": 0, "owned_by": "modelfarm"}
            self._answer(200, {"object": "list", "data": [model]})
        else:
            self.other_route(b"")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path not in self.server.routes:
            return self.other_route(body)
        try:
            with self.server.busy:
                answer = self.server.routes[self.path](_parsed(body), self._stream)
            if answer is None:
                self.wfile.write(b"data: [DONE]\n\n")
            else:
                self._answer(200, {"model": self.server.name, **answer})
        except (BrokenPipeError, ConnectionResetError):
            pass  # the client has left
        except BadRequestError as error:
            self._refuse(400, str(error))
        except Exception as error:
            traceback.print_exc()
            self._refuse(500, f"{type(error).__name__}: {error}")
        return None

    def log_message(self, *_: Any) -> None: ...


def _parsed(body: bytes) -> Json:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise BadRequestError(f"the request is not valid JSON: {error}") from None
    if not isinstance(request, dict):
        raise BadRequestError("the request must be a JSON object")
    return {name: value for name, value in request.items() if value is not None}


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, name: str, routes: Mapping[str, Route], handler: type[Handler] = Handler) -> None:
        self.name, self.routes, self.busy = name, routes, threading.Lock()
        super().__init__(SOCKET, handler)
