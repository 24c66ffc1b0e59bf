"""A stand-in for the Hub on loopback, for what the real one cannot be made to do: move, refuse and break off."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

REPO = "someone/model"


class FakeHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits, self.branches, self.requests = {}, {}, []
        self.token = None
        self.serves = lambda name, content: content
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.server_port}"

    def push(self, files, branch="main"):
        commit = self.branches[branch] = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[commit] = files
        return commit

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

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append((path, self.headers.get("Range")))
        route = re.fullmatch(rf"(?:/api/models)?/{REPO}/(revision|tree|resolve)/([^/]+)/?(.*)", path)
        if not route:
            return self.answer(404, X_Error_Code="RepoNotFound")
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
        start = int(self.headers.get("Range", "bytes=0-").split("=")[1].split("-")[0])
        size, body = len(files[name]), hub.serves(name, files[name])[start:]
        if start:
            return self.answer(206, body, Content_Range=f"bytes {start}-{size - 1}/{size}")
        return self.answer(200, body)
