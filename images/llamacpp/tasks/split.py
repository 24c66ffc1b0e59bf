"""Split a GGUF file with llama.cpp's own tool, and prove that the parts are the file and that llama.cpp loads them."""

from __future__ import annotations

import os
from pathlib import Path

from harness.step import Step, StepError

from . import server
from .gguf_header import read_header

_MEGABYTE = 1000 * 1000  # as llama-gguf-split counts
_PIECE = 1 << 24
_CONTEXT = 256


def _same_bytes(first: Path, first_at: int, second: Path, second_at: int, count: int) -> bool:
    with first.open("rb") as one, second.open("rb") as other:
        pieces = ((min(_PIECE, count - done), done) for done in range(0, count, _PIECE))
        return all(
            os.pread(one.fileno(), size, first_at + at) == os.pread(other.fileno(), size, second_at + at)
            for size, at in pieces
        )


def run(step: Step) -> None:
    model, limit = step.inputs["artifact"] / "model.gguf", step.job.params["limit"]
    whole = read_header(model)
    # The tool counts only tensors, and the first part also holds the metadata.
    metadata, largest = min(whole.offsets.values()), max(tensor.size for tensor in whole.tensors.values())
    megabytes = (limit - metadata) // _MEGABYTE
    if megabytes * _MEGABYTE <= largest:
        least = (metadata + largest + 2 * _MEGABYTE) // (1 << 20) + 1
        raise StepError(f"its largest tensor does not fit into a part.\nGive --split-above {least}M or more.")
    step.run("llama-gguf-split", "--split-max-size", f"{megabytes}M", model, step.job.out / "model")

    step.progress(0.5, "comparing the parts with the file")
    parts, missing = sorted(step.job.out.iterdir()), dict(whole.tensors)
    headers = {part: read_header(part) for part in parts}
    for part, header in headers.items():
        for name, tensor in header.tensors.items():
            is_listed = missing.pop(name, None) == tensor
            if not is_listed or not _same_bytes(part, header.offsets[name], model, whole.offsets[name], tensor.size):
                raise StepError(f"splitting changed {name}.\nCheck the disk, or publish it whole.")
    if missing or not whole.metadata.items() <= headers[parts[0]].metadata.items():
        raise StepError("splitting lost tensors or metadata.\nCheck the disk, or publish it whole.")

    step.progress(0.8, "loading the parts in llama-server")
    with server.serving(step, parts[0], _CONTEXT):
        pass
