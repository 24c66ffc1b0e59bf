"""The port in front of a model, with an echoing server in the model's place."""

import json
import socket
import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest
import requests

from modelfarm.using.gate import Access, Gate, is_loopback, url_of


class Echo(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append(self.path)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + json.dumps([dict(self.headers), body.decode()]).encode())
        if self.path == "/endless" and not self.rfile.read(1):
            self.server.was_left.set()

    do_GET = do_POST


@pytest.fixture
def model(tmp_path, monkeypatch):
    (folder := tmp_path / ("longer than the address of a socket " * 4)).mkdir()
    monkeypatch.chdir(folder)
    with socketserver.ThreadingUnixStreamServer("model.sock", Echo) as server:
        server.path, server.seen, server.was_left = folder / "model.sock", [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def gate_to(model, access):
    with Gate("127.0.0.1", 0, access) as gate:
        gate.model = model.path
        threading.Thread(target=gate.serve_forever, args=[0.01], daemon=True).start()
        yield gate
        gate.shutdown()


@pytest.mark.parametrize(
    ("access", "headers", "status"),
    [
        (Access(), {}, 200),
        (Access(), {"Host": "localhost:8080", "Origin": "http://[::1]:3000"}, 200),
        (Access(), {"Origin": "https://elsewhere.example"}, 403),
        (Access(), {"Origin": "null"}, 403),
        (Access(), {"Host": "127.0.0.1.rebound.example"}, 403),
        (Access(is_open=True), {"Host": "gpu-box", "Origin": "https://elsewhere.example"}, 200),
        (Access("key"), {}, 401),
        (Access("key"), {"Authorization": "Bearer "}, 401),
        (Access("key"), {"Authorization": "Bearer kéy"}, 401),
        (Access("key"), {"Authorization": "Bearer key", "Host": "gpu-box"}, 200),
    ],
)
def test_who_may_call(model, access, headers, status):
    with gate_to(model, access) as gate:
        response = requests.post(f"{gate.url}/completion", data="é".encode() * 300_000, headers=headers)
    assert (response.status_code, model.seen) == (status, ["/completion"] * (status == 200))
    if status == 200:
        received, body = response.json()
        assert body == "é" * 300_000 and "Authorization" not in received


def test_no_request_gets_in_behind_an_open_one(model):
    with gate_to(model, Access("key")) as gate, socket.create_connection(gate.server_address) as client:
        client.sendall(b"GET /health HTTP/1.1\r\n\r\nPOST /completion HTTP/1.1\r\nContent-Length: 0\r\n\r\n")
        assert client.makefile("rb").read().count(b"200 OK") == 1
        inside = requests.get(f"{gate.url}/health", data="POST /completion HTTP/1.1\r\n\r\n")
    assert (model.seen, inside.status_code) == (["/health"], 401)


@pytest.mark.parametrize(
    ("header", "status"),
    [("Content-Length: 99999999999", b"413"), ("Content-Length: -1", b"411"), ("Transfer-Encoding: chunked", b"411")],
)
def test_a_body_of_unknown_or_excessive_size_is_refused_unread(model, header, status):
    with gate_to(model, Access()) as gate, socket.create_connection(gate.server_address) as client:
        client.sendall(f"POST /completion HTTP/1.1\r\n{header}\r\n\r\n".encode())
        assert client.makefile("rb").readline().split()[1] == status and not model.seen


def test_an_answer_streams_and_the_model_learns_that_the_client_left(model):
    with gate_to(model, Access()) as gate:
        with socket.create_connection(gate.server_address) as client:
            client.sendall(b"GET /endless HTTP/1.1\r\n\r\n")
            assert client.recv(1000).startswith(b"HTTP/1.1 200") and not model.was_left.is_set()
        assert model.was_left.wait(60)


def test_only_loopback_counts_as_loopback():
    assert all(map(is_loopback, ["localhost", "127.0.0.1", "127.8.0.1", "::1"]))
    assert not any(map(is_loopback, ["", "0", "0.0.0.0", "::", "localhost.example", "192.0.2.1"]))
    assert url_of("::", 80) == "http://[::1]:80"
