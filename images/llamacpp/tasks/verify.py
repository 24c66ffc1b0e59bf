"""Compare a GGUF file with the original model. With no file given, the conversion itself is assembled and compared.

The conversion loses nothing, so any real difference there is a fault. A quantized file then only has to be that
conversion, and its distance from the original is measured and reported.
"""

from __future__ import annotations

import json
from pathlib import Path

from harness.step import Step
from harness.verdict import Verdict

from . import server, tools
from .checks.generation import check_generation
from .checks.outputs import check_embeddings, check_predictions
from .checks.structure import check_structure
from .checks.text import check_template, check_tokenizer
from .checks.vision import check_projector
from .conversion import Conversion

_LEAST_CONTEXT = 256


def run(step: Step) -> None:
    tools.record_version(step)
    verdict, conversion, lossless = Verdict(), Conversion.of(step), step.job.params["lossless"]
    reference = json.loads((step.inputs["reference"] / "reference.json").read_bytes())
    if "artifact" in step.inputs:
        (model,) = step.inputs["artifact"].glob("*.gguf")
        check_structure(verdict, model, conversion)
    else:
        step.progress(0, "assembling the model")
        model = conversion.assemble(Path("model.gguf"))

    step.progress(0.2, "loading in llama-server")
    if reference["kind"] == "causal":
        original = reference["generation"]
        with server.serving(step, model, max(_LEAST_CONTEXT, len(original["prompt"]) + 2 * original["limit"])):
            check_tokenizer(verdict, reference["tokenizations"])
            if reference["chat"]:
                check_template(verdict, reference["chat"], original["prompt"])
            check_generation(verdict, original, reference["chat"], lossless)
        step.progress(0.4, "measuring KL divergence")
        check_predictions(step, verdict, model, reference["chunks"], lossless)
    else:
        with server.serving(step, model, _LEAST_CONTEXT, "--embeddings"):
            check_tokenizer(verdict, reference["tokenizations"])
            check_embeddings(verdict, reference["embeddings"], lossless)
    if "mmproj" in step.inputs:
        step.progress(0.8, "reading images")
        check_projector(step, verdict, model, step.inputs["mmproj"] / "mmproj.gguf")
    remedy = "Check the model's config and tokenizer files, or try another toolchain." if lossless else "Use more bits."
    verdict.deliver(step.job, remedy)
