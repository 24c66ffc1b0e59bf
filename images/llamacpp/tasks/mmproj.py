"""Convert the part of a model that reads images or sound, at the source's own precision."""

from __future__ import annotations

from pathlib import Path

from harness.step import Step, StepError

from .conversion import HEADER, Conversion
from .convert import convert
from .finite import finite_peaks


def run(step: Step) -> None:
    source, folder = step.inputs["source"], Path("mmproj").absolute()
    if not any(source.glob("*processor_config.json")):
        raise StepError(
            "it has no preprocessor_config.json, which says how images are scaled.\n"
            "Copy it from the base model, or set `mmproj: false` for the text model alone."
        )
    folder.mkdir()
    convert(step, folder, "--mmproj")
    conversion = Conversion(folder / HEADER, folder, source)
    finite_peaks(conversion)
    conversion.assemble(step.job.out / "mmproj.gguf")
