"""python3 -m tensorrt_engines.tasks.nvinfer.keeping FOLDER SOCKET: keep a folder's engines loaded, and run them.

A tensor comes and goes as base64. One that is only passed on, as a cache is, stays here in a file.
"""

import base64
import json
import socketserver
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Dict

from .api import Api, RefusedError
from .device import Device
from .running import _call, _loaded


def main(folder: str, socket: str) -> None:
    api = Api()
    device, runtime = Device(), api.trt.Runtime(api.logger)
    engines = {path.name: _loaded(api, runtime, path) for path in Path(folder).glob("*.engine")}

    def run(call: Dict[str, Any]) -> Dict[str, Any]:
        tensors, files = engines[call["engine"]], Path(call["engine"]).with_suffix("")
        files.mkdir(exist_ok=True)
        for index, given in enumerate(call["inputs"].values()):
            if "data" in given:
                given["file"] = str(files / f"input{index}")
                Path(given["file"]).write_bytes(base64.b64decode(given["data"]))
        outputs = _call(api, tensors, device, {**call, "folder": str(files), "timed": False}, [])["outputs"]
        for name in set(outputs) - set(call["kept"]):
            outputs[name]["data"] = base64.b64encode(Path(outputs[name]["file"]).read_bytes()).decode()
        return {"outputs": outputs}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()

        def do_POST(self) -> None:
            try:
                answer = run(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            except RefusedError as refusal:
                device.release()
                answer = {"error": str(refusal)}
            self.do_GET()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_: Any) -> None: ...

    socketserver.UnixStreamServer(socket, Handler).serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
