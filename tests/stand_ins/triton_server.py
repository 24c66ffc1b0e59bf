#!/usr/bin/env python3
"""As much of tritonserver's and trtllm-serve's HTTP as `serve` uses. It runs in the stand-in Triton image."""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from stand_in_programs import ModelRunnerCpp

_INPUTS = {"input_ids", "input_lengths", "request_output_len", "end_id", "pad_id", "streaming", "temperature"}
_INPUTS |= {"runtime_top_k", "runtime_top_p", "frequency_penalty", "random_seed"}


class Handler(BaseHTTPRequestHandler):
    def _send(self, status, *events):
        self.send_response(status)
        self.end_headers()
        self.wfile.write("".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events).encode())

    def do_GET(self):
        self._send(200 if self.path in ("/v2/health/ready", "/health") else 404)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v2/models/tensorrt_llm/generate_stream":
            return self._send(200, {"choices": [{"text": f"{self.path} was given {json.dumps(request)}"}]}, "[DONE]")
        (repository,) = (word.partition("=")[2] for word in sys.argv if word.startswith("--model-repository="))
        config = Path(repository, "tensorrt_llm/config.pbtxt").read_text()
        if request.keys() - _INPUTS or "decoupled: true" not in config or request["temperature"] <= 0:
            return self._send(200, {"error": "an unknown input, a temperature of 0, or streaming while coupled"})
        engine = re.search(r'"gpt_model_path"[^"]*"([^"]*)"', config)[1]
        limits = {"max_batch_size": 1, "max_input_len": 0, "max_output_len": 0, "max_beam_width": 1}
        runner, tokens = ModelRunnerCpp.from_dir(engine, rank=0, **limits), list(request["input_ids"])
        for _ in range(request["request_output_len"]):
            tokens.append(runner._next(tokens))
        return self._send(200, *({"output_ids": token} for token in tokens[request["input_lengths"] :]))


HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
