"""Measure which weights matter, by running the unquantized model over a calibration text."""

from __future__ import annotations

import json
from pathlib import Path

from harness.step import Step, StepError

from . import server, tools
from .conversion import Conversion
from .importance import FILE

_CHUNK_TOKENS = 256


def run(step: Step) -> None:
    tools.record_version(step)
    conversion, texts = Conversion(step), step.inputs["texts"]
    step.progress(0, "assembling the model")
    model = conversion.assemble(Path("model.gguf"))
    try:
        text = (texts / "calibration.txt").read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise StepError("the calibration text is not UTF-8.\nSave it as UTF-8.") from None
    if (texts / "calibration-chat.json").exists():
        messages = json.loads((texts / "calibration-chat.json").read_bytes())
        text = _as_chat(step, model, messages, "tokenizer.chat_template" in conversion.metadata) + "\n\n" + text
    # Its path goes into the metadata, so it is given by a name that is the same everywhere.
    Path("calibration.txt").write_text(text, "utf-8")
    step.progress(0.1, "running the calibration text")
    options = [*tools.inference_options(step, model, _CHUNK_TOKENS), *tools.NO_APPENDED_TOKEN]
    try:
        step.run(
            "llama-imatrix", *options, "-f", "calibration.txt", "-o", step.job.out / FILE, "--no-ppl", "--parse-special"
        )
    except StepError as error:
        raise StepError(
            f"{error}\nA calibration text needs {2 * _CHUNK_TOKENS} tokens or more. --no-imatrix builds without one."
        ) from None


def _as_chat(step: Step, model: Path, messages: list[dict[str, str]], has_template: bool) -> str:
    if not has_template:
        return "\n\n".join(f"{message['role'].title()}: {message['content']}" for message in messages)
    with server.serving(step, model, _CHUNK_TOKENS):
        turns = [*messages, {"role": "user", "content": "Thank you."}]
        prompt = str(server.ask("/apply-template", {"messages": turns})["prompt"])
    # What comes before the first message may hold today's date, which would change the matrix from day to day.
    return prompt[max(0, prompt.find(messages[0]["content"])) :]
