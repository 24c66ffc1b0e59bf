"""What encoders answer: embeddings at OpenAI's route, and labels at /predict."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .options import texts_of
from .server import BadRequestError, Json, Route

_BEST = 5
_LONGEST_ANSWER = 30
Scored = list[tuple[str, float]]


def _softmax(logits: Any) -> Any:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@dataclass(frozen=True)
class Encoder:
    tokenizer: Any
    settings: Json
    params: Json
    run: Callable[[dict[str, Any]], dict[str, Any]]  # from a batch of inputs to the outputs, as arrays

    def routes(self) -> dict[str, Route]:
        embeds = self.params["task"] == "feature-extraction"
        return {"/v1/embeddings": self._embeddings} if embeds else {"/predict": self._predictions}

    def _outputs(self, *texts: str) -> tuple[Any, dict[str, Any]]:
        encoded = self.tokenizer(*texts)
        longest = min(self.settings.get("max_position_embeddings") or np.inf, self.tokenizer.model_max_length)
        if len(encoded.input_ids) > longest:
            raise BadRequestError(f"the text has {len(encoded.input_ids)} tokens, and the model takes {longest}")
        outputs = self.run({name: np.array([values], np.int64) for name, values in encoded.items()})
        return encoded, {name: np.asarray(values[0], np.float64) for name, values in outputs.items()}

    def _embeddings(self, request: Json, _: object) -> Json:
        data, count = [], 0
        for index, text in enumerate(texts_of(request, "input")):
            states = self._outputs(text)[1]["last_hidden_state"]
            pooled = {"mean": states.mean(0), "max": states.max(0), "cls": states[0], "lasttoken": states[-1]}
            vector, count = pooled[self.params["pooling"]], count + len(states)
            unit = vector / np.linalg.norm(vector)
            data.append({"object": "embedding", "index": index, "embedding": unit.tolist()})
        return {"object": "list", "data": data, "usage": {"prompt_tokens": count, "total_tokens": count}}

    def _predictions(self, request: Json, _: object) -> Json:
        predict = {
            "text-classification": self._classes,
            "token-classification": self._tags,
            "fill-mask": self._fillings,
            "question-answering": self._span,
        }[self.params["task"]]
        found = map(predict, texts_of(request, "input"))
        return {"data": [[{"label": label, "score": float(score)} for label, score in scored] for scored in found]}

    def _label(self, index: int) -> str:
        return str(self.settings.get("id2label", {}).get(str(index), f"LABEL_{index}"))

    def _classes(self, text: str) -> Scored:
        logits, problem = self._outputs(text)[1]["logits"], self.settings.get("problem_type")
        are_independent = problem == "multi_label_classification" or len(logits) == 1
        scores = (
            logits if problem == "regression" else 1 / (1 + np.exp(-logits)) if are_independent else _softmax(logits)
        )
        return [(self._label(index), scores[index]) for index in np.argsort(-scores)]

    def _tags(self, text: str) -> Scored:
        encoded, outputs = self._outputs(text)
        own = {self.tokenizer.unk_token_id, *encoded.input_ids} - {*self.tokenizer("").input_ids}
        return [
            (f"{self.tokenizer.decode([token]).strip()}: {self._label(scores.argmax())}", scores.max())
            for token, scores in zip(encoded.input_ids, _softmax(outputs["logits"]), strict=True)
            if token in own
        ]

    def _fillings(self, text: str) -> Scored:
        encoded, outputs = self._outputs(text)
        if encoded.input_ids.count(self.tokenizer.mask_token_id) != 1:
            raise BadRequestError(
                f"the text must hold {self.tokenizer.mask_token} once, where a word is to be filled in"
            )
        scores = _softmax(outputs["logits"][encoded.input_ids.index(self.tokenizer.mask_token_id)])
        return [(self.tokenizer.decode([token]).strip(), scores[token]) for token in np.argsort(-scores)[:_BEST]]

    def _span(self, text: str) -> Scored:
        question, _, passage = text.partition("\n")
        if not passage.strip():
            raise BadRequestError("the text must have the question on its first line, and then the passage")
        encoded, outputs = self._outputs(question, passage)
        inside = np.flatnonzero([part == 1 for part in encoded.sequence_ids()])
        starts, ends = (_softmax(outputs[name][inside]) for name in ("start_logits", "end_logits"))
        scores = np.tril(np.triu(np.outer(starts, ends)), _LONGEST_ANSWER)
        first, last = (encoded.token_to_chars(inside[at]) for at in np.unravel_index(scores.argmax(), scores.shape))
        return [(passage[first.start : last.end], scores.max())]
