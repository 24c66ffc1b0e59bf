"""Answer prompts with llama-server. Its own defaults hold, except where it cannot see the step's limits."""

from __future__ import annotations

import os
import subprocess
from collections import deque

from answering import SOCKET
from harness.step import Step, StepError, complaint

_LARGEST_PROMPT_CACHE_MIB = 8192
_LONGEST_EMBEDDED_TEXT = 2048


def run(step: Step) -> None:
    folder, params = step.inputs["artifact"], step.job.params
    model, context = folder / params["file"], params["context"]
    # An environment variable that an older version does not know is ignored; an option would be an error.
    os.environ.setdefault("LLAMA_ARG_CACHE_RAM", str(min(_LARGEST_PROMPT_CACHE_MIB, step.memory // 8 >> 20)))
    os.environ.setdefault("LLAMA_ARG_FIT", "on" if os.environ["CUDA_VISIBLE_DEVICES"] else "off")
    options = ["--host", SOCKET, "--alias", params["name"], "--jinja", "--no-warmup", "--no-slots"]
    if step.threads < (os.cpu_count() or 1):  # otherwise it picks the physical, fast cores
        options += ["-t", step.threads]
    if 2 * model.stat().st_size > step.memory:  # mapped weights can be paged out, and repacked ones cannot
        options += ["--no-repack"]
    if params["projector"]:
        options += ["--mmproj", folder / params["projector"]]
    if params["task"] == "feature-extraction":  # a text must fit one batch
        context = min(context, _LONGEST_EMBEDDED_TEXT)
        options += ["--embeddings", "-b", context, "-ub", context]
        options += ["--pooling", params["pooling"]] if params["pooling"] else []
    command, last_lines = step.record("llama-server", "-m", model, "-c", context, *options), deque[str](maxlen=200)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace") as server:
        for line in server.stdout or ():
            print(line, end="")
            last_lines.append(line)
    raise StepError(f"llama-server ended with status {server.returncode}: {complaint(''.join(last_lines))}")
