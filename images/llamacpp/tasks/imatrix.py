"""Measure which weights matter, by running the unquantized model over a calibration text."""

from __future__ import annotations

import json
from pathlib import Path

from harness.step import Step, StepError

from . import tools
from .conversion import Conversion
from .finite import finite_peaks
from .gguf_header import string_bytes
from .importance import FILE

_CHUNK_TOKENS = 256
# The user's turn and the assistant's, by a token that tells the family. The model's own chat template is not used:
# the matrix, and every file made with it, would then change with each edit of that template.
_TURNS = {
    "<|start_header_id|>": (
        "<|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|>",
        "<|start_header_id|>assistant<|end_header_id|>\n\n{}<|eot_id|>",
    ),
    "<|im_sep|>": ("<|im_start|>user<|im_sep|>{}<|im_end|>", "<|im_start|>assistant<|im_sep|>{}<|im_end|>"),
    "<|im_start|>": ("<|im_start|>user\n{}<|im_end|>\n", "<|im_start|>assistant\n{}<|im_end|>\n"),
    "<start_of_turn>": ("<start_of_turn>user\n{}<end_of_turn>\n", "<start_of_turn>model\n{}<end_of_turn>\n"),
    "<|start_of_role|>": (
        "<|start_of_role|>user<|end_of_role|>{}<|end_of_text|>\n",
        "<|start_of_role|>assistant<|end_of_role|>{}<|end_of_text|>\n",
    ),
    "<|channel|>": ("<|start|>user<|message|>{}<|end|>", "<|start|>assistant<|channel|>final<|message|>{}<|end|>"),
    "<|end|>": ("<|user|>\n{}<|end|>\n", "<|assistant|>\n{}<|end|>\n"),
    "<|assistant|>": ("<|user|>\n{}", "<|assistant|>\n{}"),
    "<｜Assistant｜>": ("<｜User｜>{}", "<｜Assistant｜>{}<｜end▁of▁sentence｜>"),
    "[/INST]": ("[INST] {}[/INST]", " {}</s>"),
}
_PLAIN_TURNS = ("User: {}\n\n", "Assistant: {}\n\n")


def run(step: Step) -> None:
    tools.record_version(step)
    conversion, texts = Conversion.of(step), step.inputs["texts"]
    step.progress(0, "assembling the model")
    model = conversion.assemble(Path("model.gguf"))
    try:
        path = texts / "calibration.txt"
        text = path.read_text(json.detect_encoding(path.read_bytes()))
    except UnicodeDecodeError:
        raise StepError("the calibration text is not UTF-8.\nSave it as UTF-8.") from None
    if (texts / "calibration-chat.json").exists():
        messages = json.loads((texts / "calibration-chat.json").read_bytes())
        text = _as_chat(messages, conversion.metadata.get("tokenizer.ggml.tokens", b"")) + "\n\n" + text
    # Its path goes into the metadata, so it is given by a name that is the same everywhere.
    Path("calibration.txt").write_text(text, "utf-8")
    step.progress(0.1, "running the calibration text")
    options = [*tools.inference_options(step, model, _CHUNK_TOKENS), *tools.NO_APPENDED_TOKEN]
    try:
        step.run(
            "llama-imatrix", *options, "-f", "calibration.txt", "-o", step.job.out / FILE, "--no-ppl", "--parse-special"
        )
    except StepError as error:
        finite_peaks(conversion)  # the likelier cause, and it names the tensor
        raise StepError(
            f"{error}\nA calibration text needs {2 * _CHUNK_TOKENS} tokens or more. --no-imatrix builds without one."
        ) from None


def _as_chat(messages: list[dict[str, str]], tokens: bytes) -> str:
    turns = next((turns for sign, turns in _TURNS.items() if string_bytes(sign) in tokens), _PLAIN_TURNS)
    return "".join(turns[message["role"] == "assistant"].format(message["content"]) for message in messages)
