"""bench_cluster.py [scaling] [unverified] [scheduling]: time a cluster on this machine. docs/cluster.md has the method.

It needs Linux and two idle cores. The exit status is 1 if a target is missed or a file differs.
"""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from huggingface_hub import snapshot_download
from random_model import write_random_model

from modelfarm.api.farm import farm_job
from modelfarm.api.options import Options
from modelfarm.core.graph import Cell, Needs, Node, Step, Task, View
from modelfarm.core.units import MIB
from modelfarm.driver.build import build
from modelfarm.toolchains.table import shipped_toolchains

MODELFARM = (sys.executable, "-m", "modelfarm")
LEAST_SPEED_UP, MOST_OVERHEAD = 1.7, 0.1
MODELS, STEPS, WORKERS, MEAN_SECONDS = 6, 2000, 50, 2.0
_CHAIN = 4


@contextmanager
def cluster() -> Iterator[tuple[str, Callable[..., subprocess.Popen[str]]]]:
    """A scheduler's address, and a way to start processes that end with it."""
    with ExitStack() as stack:

        def start(*command: object, stderr: int | None = None) -> subprocess.Popen[str]:
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), stderr=stderr, text=True))
            stack.callback(process.kill)
            return process

        yield said(start(*MODELFARM, "scheduler", "--listen", "127.0.0.1:0", stderr=subprocess.PIPE), "listens"), start


def said(process: subprocess.Popen[str], words: str) -> str:
    """The last word of its first such line."""
    return next(line for line in process.stderr or () if words in line).split()[-1]


def timed_build(matrix: Path, folder: Path, cores: list[int], options: tuple[str, ...]) -> tuple[float, list[str]]:
    """The whole command, from empty stores, with a worker pinned to each core."""
    common = ("--runtime", "native", "--shared-store", folder / "shared")
    with cluster() as (address, start):
        for core in cores:
            worker = (*MODELFARM, "worker", address, "--name", core, "--store", folder / str(core), *common)
            said(start("taskset", "--cpu-list", core, *worker, stderr=subprocess.PIPE), "has joined")
        places = ("--store", folder / "driver", "--out", folder / "out", "--cluster", address, *common)
        command = [*MODELFARM, "build", matrix, *places, "--no-imatrix", *options]
        started = time.monotonic()
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - started, [path.read_text() for path in sorted(folder.glob("out/*/*/SHA256SUMS"))]


def scaling(folder: Path, options: tuple[str, ...] = ()) -> bool:
    like = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.txt"]))
    models = [write_random_model(folder / f"m{n}", like, 4, 512, 1536) for n in range(MODELS)]
    for number, model in enumerate(models):  # so that no two share a tensor file, or a step
        with (model / "model.safetensors").open("r+b") as weights:
            weights.seek(-2, os.SEEK_END)
            weights.write(bytes([number]))
    matrix = {"models": list(map(str, models)), "targets": {"format": "gguf", "precision": ["Q4_K_M", "Q6_K"]}}
    (folder / "m.yaml").write_text(json.dumps(matrix))
    # The toolchain is installed, and its kernels compiled, before the clock starts.
    small = write_random_model(folder / "small", like, 1, 256, 256)
    warm = ("convert", small, "--to", "gguf:Q4_K_M,Q6_K", "--no-imatrix", *options, "--runtime", "native")
    places = ("--store", folder / "warm", "--out", folder / "warm-out")
    subprocess.run([*MODELFARM, *map(str, (*warm, *places))], check=True, stdout=subprocess.DEVNULL)
    cores = sorted(os.sched_getaffinity(0))
    (one, files), (two, same) = (timed_build(folder / "m.yaml", folder / f"by-{n}", cores[:n], options) for n in (1, 2))
    print(
        f"{MODELS} models: {one:.1f} s on one worker, {two:.1f} s on two: {one / two:.2f}x (target {LEAST_SPEED_UP}x)"
    )
    print("The files are equal." if files == same else "THE FILES DIFFER.")
    return one / two >= LEAST_SPEED_UP and files == same


def simulated_cells() -> list[Cell]:
    """Each is a chain of steps, and each step takes from half to one and a half times the mean."""
    draw, toolchain, cells = random.Random(0), shipped_toolchains()["reference"], []
    for model in (f"m{number}" for number in range(STEPS // _CHAIN)):
        source = View((), {"model": model.encode()})
        last: Node = source
        for stage in range(_CHAIN):
            params = {"seconds": MEAN_SECONDS * draw.uniform(0.5, 1.5)}
            task = Task("reference.tasks.selfcheck")
            last = step = Step(f"{model}: stage {stage}", task, toolchain, params, {"earlier": last}, Needs(MIB))
        cells.append(Cell(f"{model}/made", model, "simulated", "none", toolchain, source=source, artifact=step))
    return cells


def scheduling(folder: Path) -> bool:
    cells = simulated_cells()
    ideal = sum(node.params["seconds"] for cell in cells for node in cell.nodes() if isinstance(node, Step)) / WORKERS
    with cluster() as (address, start):
        for first in (0, WORKERS // 2):
            start(
                sys.executable, Path(__file__).with_name("simulated_workers.py"), address, folder, first, WORKERS // 2
            )
        driver, out, shared = (folder / name for name in ("driver", "out", "shared"))
        job = farm_job(Options(store=driver, out=out, shared_store=shared, cluster=address, wait_for_workers=WORKERS))
        started = time.monotonic()
        results = build(job, job.executor.vetted(job, cells))
        seconds = time.monotonic() - started
    errors = {result.error for result in results if result.status != "built"}
    overhead = f"{seconds / ideal - 1:.1%} over (target {MOST_OVERHEAD:.0%})"
    print(f"{STEPS} steps on {WORKERS} workers: {seconds:.1f} s, ideally {ideal:.1f} s: {overhead}", *errors, sep="\n")
    return not errors and seconds <= ideal * (1 + MOST_OVERHEAD)


if __name__ == "__main__":
    cases: dict[str, Callable[[Path], bool]]
    cases, met = (
        {"scaling": scaling, "unverified": partial(scaling, options=("--no-verify",)), "scheduling": scheduling},
        [],
    )
    for variable in ("MODELFARM_CERTIFICATES", "MODELFARM_REGISTRY"):
        os.environ.pop(variable, None)
    for name in sys.argv[1:] or cases:
        with tempfile.TemporaryDirectory() as scratch:
            met.append(cases[name](Path(scratch)))
    sys.exit(not all(met))
