"""What keeps this machine from building a cell that is sound in itself."""

from __future__ import annotations

import sys
from dataclasses import replace

from modelfarm.core.graph import Cell, Step, Toolchain
from modelfarm.runtimes.base import Runtime


def licence_obstacle(toolchain: Toolchain, accepted: bool) -> str | None:
    if accepted or "licence" not in toolchain.row:
        return None
    return (
        f"{toolchain.name} holds NVIDIA's software, under {toolchain.row['licence']}.\n"
        "If you accept it, pass --accept-nvidia-licence, or put `accept_nvidia_licence: true` in the matrix."
    )


def _missing_gpu(step: Step, runtime: Runtime) -> str | None:
    if not step.gpus or step.gpus.choose(runtime.gpus()):
        return None
    present = ", ".join(f"{gpu.name} (sm{gpu.architecture})" for gpu in runtime.gpus()) or "none"
    return f"{step.toolchain.name} needs {step.gpus}, and {runtime.place} has {present}.\nBuild it where there is one."


def _wrong_system(toolchain: Toolchain, runtime: Runtime) -> str | None:
    if "licence" in toolchain.row and runtime.name == "native" and not sys.platform.startswith("linux"):
        return f"{toolchain.name} holds NVIDIA's libraries for Linux.\nBuild it there, or pass --runtime docker."
    return None


def on_this_machine(cell: Cell, runtime: Runtime, licence_accepted: bool) -> Cell:
    steps = [node for node in cell.nodes() if isinstance(node, Step)]
    blocked = {step.toolchain: reason for step in steps if (reason := _missing_gpu(step, runtime))}
    blocked |= cell.blocked
    for toolchain in dict.fromkeys(step.toolchain for step in steps):
        if toolchain in blocked:
            continue
        if obstacle := runtime.obstacle(toolchain):
            return replace(cell, error=obstacle, skipped=True)
        if obstacle := _wrong_system(toolchain, runtime) or licence_obstacle(toolchain, licence_accepted):
            blocked[toolchain] = obstacle
    if steps and cell.has_own_code and not runtime.may_run_model_code:
        return replace(
            cell,
            error=f"{cell.model}: its own code would run with your rights, since the {runtime.name} runtime "
            "has no sandbox.\nRead that code and pass --allow-unsandboxed-code, or use --runtime docker.",
        )
    return replace(cell, blocked=blocked) if blocked else cell
