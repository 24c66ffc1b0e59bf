"""Drives modelfarm as users do, and, where a test must alter a graph, through the driver."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from random_model import read_safetensors, save_tensors

from modelfarm.backends import FORMATS
from modelfarm.backends.base import Switches
from modelfarm.core.graph import Needs, Step, Task
from modelfarm.core.units import GIB
from modelfarm.driver.build import build
from modelfarm.driver.job import Job
from modelfarm.matrix.document import Document
from modelfarm.matrix.load import load_matrix
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.runtimes.native.runtime import NativeRuntime
from modelfarm.sources.lock import Lock
from modelfarm.store.store import Store

ROOT = Path(__file__).parents[1]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BARE = ("--no-imatrix", "--no-verify")
# Under pytest-xdist the workers divide the cores: threads that wait for each other crawl when they share one.
WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
CPUS = max(1, os.cpu_count() // WORKERS)


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def cells(self):
        return {cell["id"]: cell for cell in self.json["cells"]}

    @property
    def started(self):
        return [line.removeprefix("start").strip() for line in self.err.splitlines() if line.startswith("start ")]

    def ok(self):
        assert self.status == 0, self.err
        return self


def modelfarm(*arguments, cwd=None, env=(), program=(sys.executable, "-m", "modelfarm")):
    environment = {**os.environ, **dict(env)}
    command = [*program, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1200)
    assert "Traceback" not in done.stderr, done.stderr
    return Ran(done.returncode, done.stdout, done.stderr)


def eventually(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.05)
    return None


def manifest(cell):
    return json.loads(Path(cell["path"], "manifest.json").read_bytes())


def checksums(ran):
    return {name: manifest(cell)["files"][0]["sha256"] for name, cell in ran.cells.items()}


def linked_copy(model, folder):
    """A copy in which a test may replace files."""
    folder.mkdir(parents=True)
    for path in model.iterdir():
        (folder / path.name).symlink_to(path.resolve())
    return folder


def rewrite(path, content):
    path.unlink()
    path.write_bytes(content)


def edit_json(path, change):
    value = json.loads(path.read_bytes())
    change(value)
    rewrite(path, json.dumps(value).encode())


def edit_tensors(folder, change):
    change(tensors := read_safetensors(folder / "model.safetensors"))
    (folder / "model.safetensors").unlink()
    save_tensors(folder / "model.safetensors", tensors)


@dataclass(frozen=True)
class Farm:
    runtime: str
    folder: Path
    shared_store: Path | None = None

    @property
    def store(self):
        return self.shared_store or self.folder / "store"

    def __call__(self, command, *arguments, **options):
        """Later arguments override the shared store and export folder."""
        places = ("--runtime", self.runtime, "--store", self.store, "--out", self.folder / "out", "--cpus", CPUS)
        return modelfarm(command, *places, "--json", *arguments, **options)

    def job(self, out):
        runtime = {"docker": DockerRuntime, "native": NativeRuntime}[self.runtime]()
        return Job(Store(self.store), runtime, out, cpus=CPUS)

    def planned(self, model, precision, verify=True, imatrix=False, format="gguf", **entry):
        data = {"models": [{"source": str(model), **entry}], "targets": [{"format": format, "precision": precision}]}
        matrix = load_matrix(Document("test", ROOT, data), FORMATS, self.runtime)
        return self.job(self.folder).cells(matrix, [], Lock(None), Switches(verify, imatrix))

    def build(self, cells, out):
        shutil.rmtree(out, ignore_errors=True)
        return build(self.job(out), cells)

    def run_task(self, module, like, params, inputs, out):
        """Run a task from tests/in_toolchain in the toolchain of the cell `like`. Returns the folder of its files."""
        inputs = {"source": like.artifact.inputs["source"], **inputs}
        step = Step(
            f"test: {module}", Task(f"in_toolchain.{module}"), like.toolchain, params, inputs, Needs(GIB, cpus=2)
        )
        (result,) = self.build([replace(like, artifact=step, checks=(), file_names={})], out)
        assert not result.error, result.error
        return result
