"""A stand-in for the Hub on loopback, for what the real one cannot be made to do: move, refuse and break off."""

import hashlib
import json
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

REPO = "someone/model"


class FakeHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits, self.branches, self.requests = {}, {}, []
        self.token = None
        self.serves = lambda name, content: content
        self.refuses = lambda path: None  # a status, such as 429
        self.breaks_off = lambda name: None  # after so many bytes
        self.seconds_per_mib = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.server_port}"

    def push(self, files, branch="main"):
        commit = self.branches[branch] = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[commit] = files
        return commit

    def handle_error(self, request, address):
        """A killed client is no error of the server's."""
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, address)

    def stop(self):
        self.shutdown()
        self.server_close()


def listed(name, content):
    entry = {"type": "file", "path": name, "size": len(content)}
    entry["oid"] = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    if name.endswith((".safetensors", ".bin")):
        entry["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return entry


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", sent=None, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        body = memoryview(body)[:sent]
        for start in range(0, len(body), 1 << 20):
            time.sleep(self.server.seconds_per_mib if start else 0)
            self.wfile.write(body[start : start + (1 << 20)])

    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append((path, self.headers.get("Range")))
        route = re.fullmatch(rf"(?:/api/models)?/{REPO}/(revision|tree|resolve)/([^/]+)/?(.*)", path)
        if not route:
            return self.answer(404, X_Error_Code="RepoNotFound")
        if status := hub.refuses(path):
            return self.answer(status, Retry_After=0)
        if hub.token and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self.answer(401, X_Error_Code="GatedRepo")
        action, revision, name = route.groups()
        commit = hub.branches.get(revision, revision)
        if commit not in hub.commits:
            return self.answer(404, X_Error_Code="RevisionNotFound")
        files = hub.commits[commit]
        if action == "revision":
            return self.answer(200, json.dumps({"id": REPO, "sha": commit}).encode())
        if action == "tree":
            return self.answer(200, json.dumps([listed(*item) for item in files.items()]).encode())
        first, last = self.headers.get("Range", "bytes=0-").split("=")[1].split("-")
        start, size, body = int(first), len(files[name]), hub.serves(name, files[name])[int(first) :]
        if last:
            body = body[: int(last) + 1 - start]
            return self.answer(206, body, Content_Range=f"bytes {start}-{start + len(body) - 1}/{size}")
        if start:
            return self.answer(206, body, hub.breaks_off(name), Content_Range=f"bytes {start}-{size - 1}/{size}")
        return self.answer(200, body, hub.breaks_off(name))
