"""refresh_architectures.py [TOOLCHAIN ...]: ask those toolchains, or all pinned ones, which models they know.

A backend takes part by having a task named `architectures`, whose result is written as it is.
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from modelfarm.backends.architectures import list_path
from modelfarm.core.files import write_text
from modelfarm.core.graph import Cell, Needs, Step, Task, Toolchain
from modelfarm.core.paths import IMAGES
from modelfarm.core.units import GIB
from modelfarm.driver.build import build
from modelfarm.driver.job import Job
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.runtimes.native.runtime import NativeRuntime
from modelfarm.sources.own_code import MODEL_TYPES
from modelfarm.store.store import Store
from modelfarm.toolchains.table import shipped_toolchains


def ask(toolchain: Toolchain, task: str) -> Any:
    runtime = NativeRuntime() if "native" in toolchain.row["runtimes"] else DockerRuntime()
    step = Step(f"{toolchain.name}: {task}", Task(f"{toolchain.backend}.tasks.{task}"), toolchain, {}, {}, Needs(GIB))
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Store(Path(folder, "store")), runtime, Path(folder, "out"))
        (result,) = build(job, [Cell(task, task, "", "", toolchain, source=step, artifact=step)])
    if result.error:
        sys.exit(result.error)
    return result.manifest["artifact"]


def main() -> None:
    toolchains = shipped_toolchains()
    pinned = [name for name, toolchain in toolchains.items() if toolchain.row.get("expects")]
    for toolchain in (toolchains[name] for name in sys.argv[1:] or pinned):
        if toolchain.name == "reference":
            write_text(MODEL_TYPES, "\n".join(ask(toolchain, "model_types")["model_types"]) + "\n")
        elif (IMAGES / toolchain.backend / "tasks/architectures.py").exists() and "model_types" not in toolchain.row:
            write_text(list_path(toolchain), json.dumps(ask(toolchain, "architectures"), indent=0) + "\n")


if __name__ == "__main__":
    main()
