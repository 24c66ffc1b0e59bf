"""Upstream's converter and llama-quantize, run as people run them, in a toolchain's own image."""

from __future__ import annotations

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from modelfarm.toolchains.recipe import recipe_of
from modelfarm.toolchains.table import shipped_toolchains


@dataclass(frozen=True)
class ByHand:
    model: Path
    work: Path
    threads: int
    toolchain: str = "llamacpp-0.7.0"

    def run(self, *command: object, memory: str | None = None) -> float:
        """Seconds that the command took, in the work folder."""
        self.work.mkdir(parents=True, exist_ok=True)
        options = [
            *("--rm", "--network=none", f"--cpus={self.threads}", f"--user={os.getuid()}", "--workdir=/out"),
            *("--env=USER=someone", "--env=HOME=/tmp", f"--env=OMP_NUM_THREADS={self.threads}"),
            *(f"--volume={self.work}:/out", f"--volume={self.model}:/models/{self.model.name}:ro"),
            *([f"--memory={memory}", f"--memory-swap={memory}"] if memory else []),
        ]
        image, started = recipe_of(shipped_toolchains()[self.toolchain]).tag, time.monotonic()
        subprocess.run(["docker", "run", *options, image, *map(str, command)], capture_output=True, check=True)
        return time.monotonic() - started

    def convert(self, precision: str, memory: str | None = None) -> float:
        script = shipped_toolchains()[self.toolchain].row["env"]["LLAMA_CONVERTER"]
        arguments = (f"/models/{self.model.name}", "--outtype", precision, "--outfile", "whole.gguf")
        return self.run("python3", script, *arguments, memory=memory)

    def quantize(self, precision: str, *options: str) -> float:
        return self.run("llama-quantize", *options, "whole.gguf", f"/out/{precision}.gguf", precision, self.threads)
