"""The calls of engines that give a case's outputs. Caches and encoder states pass from one call to a later one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from harness.closeness import Arrays

NUMPY_TYPES = {"FLOAT": "float32", "HALF": "float16", "INT32": "int32", "INT64": "int64", "BOOL": "bool"}
_COMPARED = ("logits", "start_logits", "end_logits", "last_hidden_state")


class Calls:
    def __init__(self, folder: Path, engines: dict[str, Any]) -> None:
        self._folder, self._engines = folder, engines
        self.listed: list[dict[str, Any]] = []

    def _add(self, engine: str, given: dict[str, Any], timed: bool, wanted: tuple[str, ...] = _COMPARED) -> int:
        """`given` holds arrays and outputs of earlier calls. What the engine does not take is left out."""
        folder, inputs = Path(f"call{len(self.listed)}"), {}
        folder.mkdir()
        for index, (name, described) in enumerate(self._engines[engine]["inputs"].items()):
            value = given.get(name)
            if value is None:  # an empty cache, or token types that the tokenizer does not make
                rows, length = given["input_ids"].shape
                value = np.zeros((rows, length) if name == "token_type_ids" else (rows, *described["min"][1:]))
            if isinstance(value, np.ndarray):
                path = folder / f"input{index}"
                value.astype(NUMPY_TYPES[described["type"]]).tofile(str(path))
                value = {"file": str(path), "shape": list(value.shape), "type": described["type"]}
            else:
                self.listed[value["call"]]["wanted"].append(value["output"])
            inputs[name] = value
        engine_file = str(self._folder / engine)
        self.listed.append(
            {"engine": engine_file, "folder": str(folder), "inputs": inputs, "timed": timed, "wanted": list(wanted)}
        )
        return len(self.listed) - 1

    def _cache_of(self, engine: str, call: int) -> dict[str, Any]:
        outputs = (name for name in self._engines[engine]["outputs"] if name.startswith("present"))
        return {name.replace("present", "past_key_values"): {"call": call, "output": name} for name in outputs}

    def _decoder(self, inputs: Arrays) -> list[int]:
        engine, past = "model.engine", inputs["past_ids"]
        most = self._engines[engine]["inputs"]["input_ids"]["max"][1]
        pieces = [past[:, start : start + most] for start in range(0, past.shape[1], most)]
        cache: dict[str, Any] = {}
        done = 0
        for ids in (*pieces, inputs["input_ids"]):
            (rows, length), is_last = ids.shape, ids is inputs["input_ids"]
            given = {
                "input_ids": ids,
                "attention_mask": np.ones((rows, done + length)),
                "position_ids": np.tile(np.arange(done, done + length), (rows, 1)),
            }
            call = self._add(engine, {**given, **cache}, timed=is_last, wanted=_COMPARED if is_last else ())
            cache, done = self._cache_of(engine, call), done + length
        return [call]

    def _encoder_decoder(self, inputs: Arrays) -> list[int]:
        ids, encoded = inputs["decoder_input_ids"], self._add("encoder_model.engine", inputs, timed=True, wanted=())
        known = {
            "encoder_hidden_states": {"call": encoded, "output": "last_hidden_state"},
            "encoder_attention_mask": inputs["attention_mask"],
        }
        first = self._add("decoder_model.engine", {**known, "input_ids": ids[:, :-1]}, timed=True)
        known.update(self._cache_of("decoder_model.engine", first))
        return [first, self._add("decoder_with_past_model.engine", {**known, "input_ids": ids[:, -1:]}, timed=False)]

    def add_case(self, inputs: Arrays) -> list[int]:
        """Returns the calls whose outputs, joined along the tokens, are the case's."""
        if "past_ids" in inputs:
            return self._decoder(inputs)
        if "decoder_input_ids" in inputs:
            return self._encoder_decoder(inputs)
        if "input_ids" in inputs:  # a decoder that classifies takes its positions too
            inputs = {"position_ids": np.indices(inputs["input_ids"].shape)[1], **inputs}
        return [self._add("model.engine", inputs, timed=True)]
