"""Answer prompts with Triton or trtllm-serve, which listen on the loopback of a container that has no other network.

Their own routes are passed through. Triton knows no chat templates, so OpenAI's routes are added in front of it.
"""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any

from answering.sampling import Sampling
from answering.server import Handler, Route, Server
from answering.text import Writer, settings_of
from harness.step import Step

from .programs import run_program
from .tokenizer import load_tokenizer

_SECONDS_BETWEEN_LOOKS = 0.2
_ENGINE_MODEL = "tensorrt_llm"


@contextmanager
def _response(port: int, route: str, body: bytes = b"", headers: Any = None) -> Iterator[HTTPResponse]:
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST" if body else "GET", route, body or None, dict(headers or {}))
        with connection.getresponse() as response:
            yield response


def _is_ready(serving: dict[str, Any]) -> bool:
    with suppress(OSError, HTTPException), _response(serving["port"], serving["ready"]) as response:
        return response.status == 200
    return False


def _passing_to(port: int) -> type[Handler]:
    class Passing(Handler):
        def other_route(self, body: bytes) -> None:
            with suppress(ConnectionError), _response(port, self.path, body, self.headers) as response:
                self.send_response_only(response.status)
                for name, value in response.getheaders():
                    if name.lower() not in ("transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.end_headers()
                while piece := response.read1(1 << 16):
                    self.wfile.write(piece)

    return Passing


def _lay_out(exported: Path, mount: str) -> Path:
    """The configs name the place where the exported compose.yaml mounts the folder, and do not stream."""
    here = Path("models").absolute()
    for path in filter(Path.is_file, exported.rglob("*")):
        target = here / path.relative_to(exported)
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.name == "config.pbtxt":
            config = path.read_text("utf-8").replace(f'"{mount}/', f'"{here}/')
            target.write_text(re.sub(r"decoupled: [Ff]alse", "decoupled: true", config), "utf-8")
        else:
            target.symlink_to(path)
    return here


def _generate(
    port: int, seed: str, end: int, prompt: list[int], sampling: Sampling, take: Callable[[int], bool]
) -> None:
    request = {
        "input_ids": prompt,
        "input_lengths": len(prompt),
        "request_output_len": sampling.max_tokens,
        "end_id": end,
        "pad_id": end,
        "streaming": True,
        # It divides by the temperature, and takes a top-p of 0 to mean that there is none.
        "temperature": float(sampling.temperature or 1),
        "runtime_top_k": sampling.top_k if sampling.temperature and sampling.top_p else 1,
        "runtime_top_p": float(sampling.top_p or 1),
        "frequency_penalty": float(sampling.frequency_penalty),
        **({} if sampling.seed is None else {seed: sampling.seed}),
    }
    with _response(port, f"/v2/models/{_ENGINE_MODEL}/generate_stream", json.dumps(request).encode()) as response:
        for line in filter(bytes.strip, response):
            event = json.loads(line.removeprefix(b"data: "))
            if "error" in event:
                raise RuntimeError(event["error"])
            tokens = event.get("output_ids", [])
            if not all(map(take, tokens if isinstance(tokens, list) else [tokens])):
                return


def _triton_routes(params: dict[str, Any], artifact: Path, models: Path) -> dict[str, Route]:
    serving, longest = params["serving"], params["longest"]
    folder = artifact / serving["tokenizer"]
    tokenizer, config = load_tokenizer(folder), (models / _ENGINE_MODEL / "config.pbtxt").read_text("utf-8")
    seed = "seed" if re.search(r'name: "seed"', config) else "random_seed"
    generate = partial(_generate, serving["port"], seed, tokenizer.eos_token_id)
    return Writer(params["name"], tokenizer, settings_of(folder), sum(longest), generate, *longest).routes()


def run(step: Step) -> None:
    artifact, params = step.inputs["artifact"], step.job.params
    serving, ended = params["serving"], Future[None]()
    models = _lay_out(artifact / serving["folder"], serving["mount"])

    def keep_running() -> None:
        try:
            run_program(step, [word.replace(serving["mount"], str(models)) for word in serving["command"]])
            ended.set_result(None)
        except Exception as error:
            ended.set_exception(error)

    threading.Thread(target=keep_running, daemon=True).start()
    routes = _triton_routes(params, artifact, models) if serving["server"] == "triton" else {}
    while not _is_ready(serving):
        if wait([ended], _SECONDS_BETWEEN_LOOKS).done:
            return ended.result()
    server = Server(params["name"], routes, _passing_to(serving["port"]))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return ended.result()
