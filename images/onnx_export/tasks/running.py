"""Run an exported folder in onnxruntime."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from harness.closeness import Arrays


class Session:
    def __init__(self, path: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.inputs = {value.name: value.shape for value in self._session.get_inputs()}

    def __call__(self, inputs: Arrays) -> Arrays:
        """Inputs that the graph lacks are left out. Token types and a cache that are not given start empty."""
        fed = {name: inputs[name] if name in inputs else self._empty(name, inputs) for name in self.inputs}
        names = [value.name for value in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, fed), strict=True))

    def _empty(self, name: str, inputs: Arrays) -> Any:
        ids = inputs["input_ids"]
        if name == "token_type_ids":
            return np.zeros_like(ids)
        if name == "position_ids":
            return np.maximum(inputs["attention_mask"].cumsum(1) - 1, 0)[:, -ids.shape[1] :]
        rest = [size if isinstance(size, int) else 0 for size in self.inputs[name][1:]]
        return np.zeros([len(ids), *rest], np.float32)


def _as_past(outputs: Arrays) -> Arrays:
    return {name.replace("present", "past_key_values"): value for name, value in outputs.items() if "present" in name}


class Decoder:
    """A causal language model. Each call continues the last, through the KV cache."""

    def __init__(self, folder: Path, threads: int) -> None:
        self.session = Session(folder / "model.onnx", threads)
        self.restart()

    def restart(self) -> None:
        self._past: Arrays = {}
        self._masks: list[Any] = []

    def logits(self, ids: Any, mask: Any = None) -> Any:
        ids = np.asarray(ids, np.int64)
        self._masks.append(np.ones_like(ids) if mask is None else mask)
        outputs = self.session({"input_ids": ids, "attention_mask": np.concatenate(self._masks, 1), **self._past})
        self._past = _as_past(outputs)
        return outputs["logits"]


class EncoderDecoder:
    """`restart` encodes an input. Each call of `logits` then continues the last, through the KV cache."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._encoder, self._first, self._next = (
            Session(folder / f"{name}_model.onnx", threads) for name in ("encoder", "decoder", "decoder_with_past")
        )

    def restart(self, inputs: Arrays) -> None:
        states = self._encoder(inputs)["last_hidden_state"]
        self._known = {"encoder_hidden_states": states, "encoder_attention_mask": inputs["attention_mask"]}
        self._decoder = self._first

    def logits(self, ids: Any) -> Any:
        outputs = self._decoder({**self._known, "input_ids": np.asarray(ids, np.int64)})
        self._known, self._decoder = self._known | _as_past(outputs), self._next
        return outputs["logits"]
