"""python3 -m harness REQUEST: run the task that the request names, in the request's scratch folder."""

from __future__ import annotations

import importlib
import json
import os
import platform
import sys
import traceback
from pathlib import Path

from .step import Job, Step, StepError
from .watch import MemoryMeter, end_with_builder


def main() -> None:
    request = json.loads(Path(sys.argv[1]).read_bytes())
    end_with_builder(request["builder_lock"], request["timeout"])
    meter = MemoryMeter()
    os.chdir(request["scratch"])
    step = Step(
        jobs=[Job(job["params"], Path(job["out"])) for job in request["jobs"]],
        inputs={name: Path(path) for name, path in request["inputs"].items()},
        threads=request["threads"],
        memory=request["memory"],
        versions={"python": platform.python_version()},
    )
    try:
        importlib.import_module(request["task"]).run(step)
    except Exception as error:
        traceback.print_exc()
        for job in step.jobs:
            job.error = job.error or (
                str(error) if isinstance(error, StepError) else f"{type(error).__name__}: {error}"
            )
    result = {
        "jobs": [{"result": job.result, "digests": job.digests, "error": job.error} for job in step.jobs],
        "commands": step.commands,
        "versions": step.versions,
        "peak_memory": meter.peaks(),
    }
    Path(request["result"]).write_text(json.dumps(result))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # tearing torch down takes most of a second


main()
