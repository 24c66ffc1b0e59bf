"""Answer prompts with an exported folder: in onnxruntime or, given `engines`, in TensorRT."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from answering.heads import Encoder
from answering.sampling import Chooser, Sampling
from answering.server import Route, Server
from answering.text import Writer, decoder_start, settings_of
from harness.step import Step

from .engines import Engine, EngineDecoder, EngineEncoderDecoder
from .running import Decoder, EncoderDecoder, Session


@dataclass(frozen=True)
class _Generate:
    model: Decoder | EncoderDecoder
    start: list[int]
    at_once: int = 256  # a graph gives logits for every token, which for a long prompt would take gigabytes

    def __call__(self, prompt: list[int], sampling: Sampling, take: Callable[[int], bool]) -> None:
        if isinstance(self.model, Decoder):
            self.model.restart()
        else:
            self.model.restart({"input_ids": np.array([prompt]), "attention_mask": np.ones((1, len(prompt)), np.int64)})
        given = self.start or prompt
        for at in range(0, len(given), self.at_once):
            logits = self.model.logits([given[at : at + self.at_once]])
        choose = Chooser(sampling, given)
        while take(token := choose(logits[0, -1])):
            logits = self.model.logits([[token]])


def _routes(step: Step, tokenizer: Any) -> dict[str, Route]:
    folder, params, has_engines = step.inputs["artifact"], step.job.params, "engines" in step.inputs
    settings, context, longest_reply = settings_of(folder), params["context"], None
    if params["task"] == "text-generation" and has_engines:
        decoder = EngineDecoder(step)
        generate, context = _Generate(decoder, [], decoder.at_once), min(context, decoder.context)
    elif params["task"] == "text-generation":
        generate = _Generate(Decoder(folder, step.threads), [])
    elif params["task"] == "text2text-generation" and has_engines:
        both = EngineEncoderDecoder(step)
        generate, longest_reply = _Generate(both, decoder_start(settings)), both.longest_reply
    elif params["task"] == "text2text-generation":
        generate = _Generate(EncoderDecoder(folder, step.threads), decoder_start(settings))
    else:
        session = Engine(step) if has_engines else Session(folder / "model.onnx", step.threads)
        return Encoder(tokenizer, settings, params, session).routes()
    return Writer(params["name"], tokenizer, settings, context, generate, longest_reply=longest_reply).routes()


def run(step: Step) -> None:
    os.environ["USE_TORCH"] = "0"  # the tokenizer alone is needed, and importing torch takes seconds
    from transformers import AutoTokenizer

    params = step.job.params
    tokenizer = AutoTokenizer.from_pretrained(step.inputs["artifact"], trust_remote_code=params["trust_remote_code"])
    Server(params["name"], _routes(step, tokenizer)).serve_forever()
