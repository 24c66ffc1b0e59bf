"""The toolchain's own programs and libraries."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path

from harness.step import Step

from .libggml import Ggml


def record_version(step: Step) -> None:
    printed = subprocess.run(["llama-perplexity", "--version"], capture_output=True, text=True, check=True)
    found = re.search(r"version: (.*)", printed.stderr + printed.stdout)
    step.versions["llama.cpp"] = found.group(1) if found else "unknown"


def quantize_help() -> str:
    return subprocess.run(["llama-quantize", "--help"], capture_output=True, text=True, check=False).stdout


def ggml() -> Ggml:
    """The library that llama-quantize itself uses: beside it, in its prefix, or else the system's."""
    programs = Path(shutil.which("llama-quantize") or "").parent
    names = ("libggml-base.so*", "libggml-base*.dylib")
    beside = [
        path for folder in (programs, programs.parent / "lib") for name in names for path in sorted(folder.glob(name))
    ]
    return Ggml(os.environ.get("GGML_LIBRARY") or str(beside[0] if beside else "libggml-base.so.0"))


def inference_options(step: Step, model: object, context: int) -> list[object]:
    # An environment variable that an older version does not know is ignored; an option would be an error.
    os.environ.update(LLAMA_ARG_FIT="off", LLAMA_ARG_CACHE_RAM="0")
    return ["-m", model, "-t", step.threads, "-c", context, "-b", context, "-ub", context]


# The tokens are given whole, and llama.cpp's batch tools abort on a tokenizer that appends an end token.
NO_APPENDED_TOKEN = ("--override-kv", "tokenizer.ggml.add_eos_token=bool:false")
