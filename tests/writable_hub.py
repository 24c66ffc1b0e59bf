"""A stand-in on loopback for the Hub's upload routes. Large files come by Git LFS; the real Hub prefers Xet."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import ThreadingHTTPServer
from urllib.parse import urlsplit

from fake_hub import Handler

TOKEN = "hf_only_for_the_stand_in"
_LARGE = 1 << 20


@dataclass
class Repo:
    private: bool
    files: dict = field(default_factory=lambda: {".gitattributes": b"*.gguf filter=lfs\n"})
    commits: int = 0

    @property
    def head(self):
        return f"{self.commits:040x}"


class WritableHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Uploads)
        self.repos, self.blobs, self.requests = {}, {}, []
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


def _listed(name, content):
    entry = {"type": "file", "path": name, "size": len(content)}
    entry["oid"] = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    large = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return entry | ({"lfs": large} if len(content) > _LARGE else {})


class Uploads(Handler):
    def reply(self, value):
        self.answer(200, json.dumps(value).encode(), Content_Type="application/json")

    def handle_any(self):
        hub, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append((self.command, path))
        if path.startswith("/blobs/"):
            hub.blobs[hashlib.sha256(body).hexdigest()] = body
            return self.reply({})
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.answer(401)
        if path == "/api/validate-yaml":
            return self.reply({})
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        if path.endswith("/info/lfs/objects/batch"):
            objects = json.loads(body)["objects"]
            upload = {"actions": {"upload": {"href": f"{hub.endpoint}/blobs/"}}}
            return self.reply({"objects": [one | ({} if one["oid"] in hub.blobs else upload) for one in objects]})
        route = re.match(r"/api/models/([^/]+/[^/]+)/?(\w*)", path)
        if not route or route[1] not in hub.repos:
            return self.answer(404, X_Error_Code="RepoNotFound")
        name, repo = route[1], hub.repos[route[1]]
        if route[2] == "tree":
            return self.reply([_listed(*item) for item in repo.files.items()])
        if route[2] == "preupload":
            modes = {file["path"]: "lfs" if file["size"] > _LARGE else "regular" for file in json.loads(body)["files"]}
            return self.reply(
                {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}
            )
        if route[2] == "commit":
            return self.commit(name, repo, [json.loads(line) for line in body.splitlines()])
        return self.reply({"id": name, "sha": repo.head, "private": repo.private})

    do_GET = do_POST = do_PUT = handle_any

    def create(self, asked):
        name = f"{asked['organization']}/{asked['name']}"
        url = json.dumps({"url": f"{self.server.endpoint}/{name}"}).encode()
        if name in self.server.repos:
            return self.answer(409, url)
        self.server.repos[name] = Repo(bool(asked.get("private") or asked.get("visibility") == "private"))
        return self.answer(200, url)

    def commit(self, name, repo, lines):
        if lines[0]["value"]["parentCommit"] != repo.head:
            return self.answer(412)
        for file in (line["value"] for line in lines[1:]):
            content = self.server.blobs[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
            repo.files[file["path"]] = content
        repo.commits += 1
        return self.reply({"commitUrl": f"{self.server.endpoint}/{name}/commit/{repo.head}", "commitOid": repo.head})
