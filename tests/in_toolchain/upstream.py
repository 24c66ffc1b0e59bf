"""A task that builds files the usual way, with the toolchain's unchanged converter and llama-quantize."""

import os
import sys
from pathlib import Path


def run(step):
    params = step.job.params
    Path(params["name"]).symlink_to(step.inputs["source"])
    converter = (sys.executable, os.environ["LLAMA_CONVERTER"])
    step.run(*converter, params["name"], "--outtype", params["outtype"], "--outfile", "whole.gguf", quiet=True)
    if "imatrix" in step.inputs:
        Path("imatrix.gguf").symlink_to(step.inputs["imatrix"] / "imatrix.gguf")
    for precision, weighted in params["types"].items():
        options = ["--imatrix", "imatrix.gguf"] if weighted else []
        step.run(
            "llama-quantize", *options, "whole.gguf", step.job.out / precision, precision, step.threads, quiet=True
        )
