"""TensorRT engines that another step keeps loaded, driven as the graphs that they were built from."""

from __future__ import annotations

import base64
import json
import os
import socket
from contextlib import closing
from http.client import HTTPConnection
from typing import Any

import numpy as np

from answering.server import BadRequestError
from harness.closeness import Arrays
from harness.step import Step
from tensorrt_engines.tasks.calls import NUMPY_TYPES

from .running import Decoder, EncoderDecoder, Session


def _unpacked(tensor: dict[str, Any]) -> Any:
    """A cache stays a description of its file, which is handed back as it is."""
    if "data" not in tensor:
        return tensor
    return np.frombuffer(base64.b64decode(tensor["data"]), NUMPY_TYPES[tensor["type"]]).reshape(tensor["shape"])


class Engine(Session):
    def __init__(self, step: Step, name: str = "model") -> None:
        self._name, self._socket = f"{name}.engine", os.path.relpath(step.inputs["engines"] / "socket")
        described = json.loads((step.inputs["artifact"] / "engines.json").read_bytes())["engines"][self._name]
        self.takes, self._outputs = described["inputs"], list(described["outputs"])
        self.inputs = {name: tensor["min"] for name, tensor in self.takes.items()}

    def _packed(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return value
        kind, least, most = (self.takes[name][key] for key in ("type", "min", "max"))
        if not all(low <= size <= high for low, size, high in zip(least, value.shape, most, strict=True)):
            raise BadRequestError(f"the engine takes {name} in shapes from {least} to {most}, not {list(value.shape)}")
        data = base64.b64encode(value.astype(NUMPY_TYPES[kind]).tobytes()).decode()
        return {"type": kind, "shape": value.shape, "data": data}

    def __call__(self, inputs: Arrays) -> Arrays:
        fed = {n: self._packed(n, inputs[n] if n in inputs else self._empty(n, inputs)) for n in self.inputs}
        kept = [name for name in self._outputs if name.startswith("present")]
        with closing(HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(self._socket)
            call = {"engine": self._name, "inputs": fed, "wanted": self._outputs, "kept": kept}
            connection.request("POST", "/", json.dumps(call))
            answer = json.load(connection.getresponse())
        if "error" in answer:
            raise BadRequestError(answer["error"])
        return {name: _unpacked(tensor) for name, tensor in answer["outputs"].items()}


def _longest_cache(engine: Engine) -> int:
    caches = (tensor for name, tensor in engine.takes.items() if "past_key" in name and ".encoder." not in name)
    return int(next(caches)["max"][-2])


class EngineDecoder(Decoder):
    def __init__(self, step: Step) -> None:
        self.session = engine = Engine(step)
        self.at_once, self.context = engine.takes["input_ids"]["max"][1], _longest_cache(engine) + 1


class EngineEncoderDecoder(EncoderDecoder):
    def __init__(self, step: Step) -> None:
        engines = [Engine(step, f"{name}_model") for name in ("encoder", "decoder", "decoder_with_past")]
        self._encoder, self._first, self._next = engines
        self.longest_reply = _longest_cache(engines[2])
