"""modelfarm's command line, as the cluster's tests start it.

It can run the tasks in tests/in_toolchain, and notes each address that Python connects or binds to. PROBES maps a
model's name to a probe, which takes the place of its safetensors steps.
"""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from modelfarm.cli.main import main
from modelfarm.toolchains import task_code


def note_address(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto") and isinstance(arguments[1], tuple):
        with open(os.environ["ADDRESSES"], "a") as addresses:
            print(arguments[1][0], file=addresses)


def plan_probes(probes):
    from modelfarm.backends.safetensors import SafetensorsTarget
    from modelfarm.core.gpus import GpuNeed
    from modelfarm.core.graph import Layer, Needs, Step, Task

    def plan(target, cell, source, graph, switches):
        params = {"action": "describe", "name": cell.model, **probes[cell.model]}
        inputs = {"data": graph.view(Layer(source.files, only=("model.safetensors",)))}
        needs, gpus = Needs(params.get("mib", 64) << 20), GpuNeed(params["gpu"]) if "gpu" in params else None
        step = Step(
            f"{cell.model}: probe", Task("in_toolchain.probe"), cell.toolchain, params, inputs, needs, gpus=gpus
        )
        return replace(cell, artifact=step)

    SafetensorsTarget.plan = plan


task_code.IMAGES = Path(os.environ["TEST_IMAGES"])
sys.addaudithook(note_address)
if "PROBES" in os.environ:
    plan_probes(json.loads(os.environ["PROBES"]))
sys.exit(main())
