"""Kill builds at seeded random moments. Each must resume to the files of an undisturbed build.

A round starts from the undisturbed build's store without the download, without a step or two, or whole, so that its
time goes into the part that is killed. With --cold it starts from nothing. Options not listed go to `convert`.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import random
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from huggingface_hub import snapshot_download
from random_model import TOKENIZER_FILES, write_random_model
from soak_checks import (
    Export,
    SoakError,
    cells_in,
    finished_steps,
    require,
    require_unmixed,
    require_whole_files,
    write_earlier_export,
)

from modelfarm.runtimes.docker.engine import Engine
from modelfarm.store.store import Store

TARGETS = ["gguf:Q4_K_M,Q8_0", "safetensors:fp16", "onnx:fp32"]
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAKE_HUB = runpy.run_path(str(Path(__file__).parents[1] / "tests/fake_hub.py"))
SECONDS_PER_MIB = 0.03
LONGEST_BUILD = 3600
# Taken in turn, so that a few rounds already cover each part, signal and victim.
KILLS = [
    ("download", "builder", signal.SIGKILL),
    ("steps", "builder", signal.SIGINT),
    ("export", "builder", signal.SIGKILL),
    ("steps", "container", signal.SIGKILL),
    ("export", "builder", signal.SIGINT),
    ("steps", "builder", signal.SIGKILL),
    ("download", "builder", signal.SIGINT),
    ("steps", "container", signal.SIGINT),
    ("export", "builder", signal.SIGKILL),
    ("steps", "builder", signal.SIGKILL),
]


@dataclass(frozen=True)
class Builds:
    """Builds of one model in one folder."""

    folder: Path
    arguments: list[str]
    endpoint: str
    engine: Engine | None

    @property
    def store(self) -> Path:
        return self.folder / "store"

    @property
    def out(self) -> Path:
        return self.folder / "out"

    def said(self) -> str:
        return (self.folder / "stderr").read_text()

    def containers(self, stopped_too: bool) -> list[str]:
        ours = {"label": f"org.modelfarm.runs={self.store}/runs"}
        return [c["Id"] for c in self.engine.api.containers(all=stopped_too, filters=ours)] if self.engine else []

    def run(self, meanwhile: Callable[[subprocess.Popen[bytes]], None] = lambda _: None) -> int:
        command = [sys.executable, "-m", "modelfarm", "convert", FAKE_HUB["REPO"], *self.arguments, "--json"]
        env = {**os.environ, "HF_ENDPOINT": self.endpoint, "HF_HOME": str(self.folder / "hub"), "HF_TOKEN": ""}
        self.folder.mkdir(exist_ok=True)
        with (
            (self.folder / "stdout").open("w") as stdout,
            (self.folder / "stderr").open("w") as stderr,
            subprocess.Popen(
                [*command, "--store", self.store, "--out", self.out], env=env, stdout=stdout, stderr=stderr
            ) as builder,
        ):
            deadline = time.monotonic() + LONGEST_BUILD
            try:
                while builder.poll() is None:
                    require(time.monotonic() < deadline, "the build hung")
                    meanwhile(builder)
                    time.sleep(0.003)
            finally:
                builder.kill()
        require("Traceback" not in self.said(), "the build ended in a traceback")
        return builder.returncode


def strike(builds: Builds, builder: subprocess.Popen[bytes], victim: str, sent: signal.Signals) -> bool:
    if victim == "builder":
        builder.send_signal(sent)
        return True
    for container in builds.containers(stopped_too=False):
        assert builds.engine
        with suppress(docker.errors.APIError):  # it has just ended
            builds.engine.api.kill(container, sent.name)
            return True
    return False


class Soak:
    def __init__(self, first: Builds, builds: Builds, cold: bool) -> None:
        self._first, self._builds, self._cold = first, builds, cold
        require(first.run() == 0, f"the undisturbed build failed:\n{first.said()}")
        self._expected = Export.read(first.out)
        self._records = [json.loads(path.read_bytes()) for path in first.store.glob("records/*.json")]
        labels = {
            step["key"]: step["label"]
            for path in first.out.glob("*/*/manifest.json")
            for step in json.loads(path.read_bytes())["steps"]
        }
        self._steps = sorted((r for r in self._records if r["key"] in labels), key=lambda r: labels[r["key"]])
        self._seconds = {r["key"]: r["provenance"]["seconds"] / r["provenance"]["batch"] for r in self._steps}

    def _prepare(self, part: str, dice: random.Random) -> tuple[float, list[Export]]:
        """Returns about how long the part takes, and the exports that may be seen."""
        builds, exports = self._builds, [self._expected]
        shutil.rmtree(builds.folder, ignore_errors=True)
        downloads = [record for record in self._records if not record["provenance"]]
        lacking = {"download": downloads, "steps": dice.sample(self._steps, dice.choice([1, 1, 2])), "export": []}[part]
        if self._cold:
            lacking = self._steps if part == "steps" else lacking
        else:
            names = [f"{record['key']}.json" for record in lacking]
            names += [file["sha256"] for record in lacking for file in record["files"].values()]
            shutil.copytree(self._first.store, builds.store, ignore=shutil.ignore_patterns(*names))
        if dice.random() < 0.5:
            write_earlier_export(builds.out, self._first.out)
            exports.append(Export.read(builds.out))
        mib = sum(file["size"] for record in lacking for file in record["files"].values()) / (1 << 20)
        seconds = {
            "download": 0.2 + mib * SECONDS_PER_MIB,
            "steps": sum(self._seconds.get(record["key"], 0) for record in lacking),
            "export": 0.004 * len(self._expected.sizes),
        }
        return seconds[part], exports

    def _killed(self, part: str, victim: str, sent: signal.Signals, delay: float, exports: list[Export]) -> bool:
        builds, began, struck = self._builds, 0.0, False
        before = set(builds.out.glob("*/*")) | set(builds.out.glob("*/*/*"))

        def has_begun() -> bool:
            if part == "export":
                return before != set(builds.out.glob("*/*")) | set(builds.out.glob("*/*/*"))
            return "start " in builds.said()

        def watch(builder: subprocess.Popen[bytes]) -> None:
            nonlocal began, struck
            require_whole_files(builds.out, exports)
            began = began or (time.monotonic() if has_begun() else 0)
            if began and not struck and time.monotonic() - began >= delay:
                struck = strike(builds, builder, victim, sent)

        status = builds.run(watch)
        ends = [1] if victim == "container" else [-sent, 128 + sent]
        require(status == 0 or (struck and status in ends), f"the build ended with status {status}")
        if status == 1:
            require(json.loads((builds.folder / "stdout").read_bytes())["cells"], "the build printed no cells")
        return status != 0

    def round(self, part: str, victim: str, sent: signal.Signals, seed: str) -> str:
        builds = self._builds
        for misses in itertools.count():  # a kill that comes too late does not count
            require(misses < 8, "no kill came in time")
            dice = random.Random(seed)
            seconds, exports = self._prepare(part, dice)
            if self._killed(part, victim, sent, delay := dice.uniform(0, seconds) / 2**misses, exports):
                break
        require_unmixed(builds.out, exports)
        finished = finished_steps(builds.store)
        held = {key for key, _ in finished if (r := (store := Store(builds.store)).record(key)) and store.holds(r)}
        last = [line[8:] for line in builds.said().splitlines() if line.startswith("start ")][-1:]

        require(builds.run(lambda _: require_whole_files(builds.out, exports)) == 0, "the next build failed")
        require(cells_in(builds.out) == self._expected.cells, "the files differ from the undisturbed build's")
        require(not held & {key for key, _ in finished - finished_steps(builds.store)}, "a finished step ran again")
        require(not [*builds.out.rglob(".modelfarm-*"), *builds.store.glob("runs/*")], "temporary files are left")
        require(not builds.containers(stopped_too=True), "a container is left")
        return f"{delay:.2f} s into {part}" + "".join(f", after the start of {label}" for label in last)


def serve_model(folder: Path) -> Any:
    like = Path(snapshot_download(TOKENIZER, allow_patterns=["config.json", *TOKENIZER_FILES]))
    model, hub = write_random_model(folder, like, layers=1, width=256, hidden=256), FAKE_HUB["FakeHub"]()
    hub.push({path.name: path.read_bytes() for path in model.iterdir()})
    hub.seconds_per_mib = SECONDS_PER_MIB
    return hub


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start", type=int, default=1, help="the first round's number, to repeat one that failed")
    parser.add_argument("--to", action="append", help=f"may be repeated (default: {' '.join(TARGETS)})")
    parser.add_argument("--runtime", choices=["docker", "native"], default="docker")
    parser.add_argument("--cold", action="store_true", help="start every round from an empty store")
    options, passed_on = parser.parse_known_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # builds would inherit a shell's ignoring of it
    folder = Path(tempfile.mkdtemp(prefix="modelfarm-soak-")).resolve()
    arguments = [*(f"--to={target}" for target in options.to or TARGETS), "--runtime", options.runtime, *passed_on]
    hub, engine = serve_model(folder / "model"), Engine() if options.runtime == "docker" else None
    first, builds = (Builds(folder / name, arguments, hub.endpoint, engine) for name in ("undisturbed", "round"))
    try:
        soak = Soak(first, builds, options.cold)
        for number in range(options.start, options.start + options.rounds):
            (part, victim, sent), started = KILLS[(number - 1) % len(KILLS)], time.monotonic()
            victim = victim if engine else "builder"
            print(f"{number:>3}  {sent.name:<7} {victim:<9}", end=" ", flush=True)
            print(soak.round(part, victim, sent, f"{options.seed} {number}"), f"({time.monotonic() - started:.0f} s)")
    except SoakError as fault:
        print(f"FAILED: {fault}.\nThe builds and their output are kept in {folder}")
        return 1
    shutil.rmtree(folder)
    print(f"{options.rounds} of {options.rounds} killed builds resumed to the files of an undisturbed one.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
