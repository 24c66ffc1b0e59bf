"""From what the user names to a model that may be started: its files checked, its runtime and toolchain found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from modelfarm.core.errors import FarmError, UsageError
from modelfarm.core.events import Events
from modelfarm.core.gpus import Gpu
from modelfarm.core.units import MIB, show_size
from modelfarm.driver.job import SHARE_OF_MEMORY
from modelfarm.driver.obstacles import licence_obstacle
from modelfarm.driver.setups import setup_of, was_built_here
from modelfarm.runtimes.base import Resources, Runtime
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.store.artifact import Artifact, open_artifact
from modelfarm.store.store import Store
from modelfarm.toolchains.table import default_toolchain

from .programs import Program, program_for

# With less, a container is never killed, but pages its libraries in and out without end.
_LEAST_MEMORY = {"llamacpp": 128 * MIB}


@dataclass(frozen=True)
class Choices:
    """The command line's, which apply to every model."""

    store: Store
    events: Events
    context: int
    runtime: str | None = None
    python: str | None = None
    memory: int | None = None
    cpus: int | None = None
    trust_remote_code: bool = False
    allow_unsandboxed_code: bool = False
    accept_nvidia_licence: bool = False


@dataclass(frozen=True)
class Model:
    artifact: Artifact
    program: Program
    runtime: Runtime
    choices: Choices

    @property
    def id(self) -> str:
        return self.artifact.manifest.id

    def resources(self, share: float = 1, taken: Sequence[Gpu] = ()) -> Resources:
        """`share` is its part of the memory, and `taken` has the GPUs of the models that run beside it."""
        host, choices = self.runtime.capacity(), self.choices
        memory = min(choices.memory or host.memory * SHARE_OF_MEMORY, host.memory)
        memory, least = int(share * memory), _LEAST_MEMORY.get(self.program.toolchain.backend, 512 * MIB)
        if memory < least:
            raise UsageError(
                f"{self.id} would have {show_size(memory)}, and its program alone needs {show_size(least)}.\n"
                "Allow more with --memory."
            )
        return Resources(memory, min(choices.cpus or host.cpus, host.cpus), self._gpus(taken))

    def _gpus(self, taken: Sequence[Gpu]) -> Sequence[Gpu]:
        need, row = self.program.gpus, self.program.toolchain.row
        if not need and "cuda_image" not in row:
            return ()
        free = [gpu for gpu in self.runtime.gpus() if gpu not in taken]
        if not need:
            return free[:1]
        # A checkpoint is tied to no one architecture.
        ranges = row.get("architectures", ())
        able = [gpu.architecture for gpu in free if any(low <= gpu.architecture <= high for low, high in ranges)]
        for architecture in [need.architecture] if need.architecture else able:
            if chosen := replace(need, architecture=architecture).choose(free):
                return chosen
        present = ", ".join(f"{gpu.name} (sm{gpu.architecture})" for gpu in free) or "none"
        raise FarmError(f"{self.id} needs {need}, and this machine has {present} free.\nUse it where there is one.")


def _require_trust(model: Model) -> None:
    manifest, code = model.artifact.manifest, ", ".join(model.program.own_code)
    if not (manifest.entry and manifest.entry.model.get("trust_remote_code") is True):
        raise FarmError(
            f"it holds code ({code}), but was not built as trusted.\nRead it, and build with --trust-remote-code."
        )
    if not model.choices.trust_remote_code:
        raise UsageError(f"it runs the model's own code ({code}).\nRead that code, and pass --trust-remote-code.")
    if not model.runtime.may_run_model_code:
        raise UsageError(
            f"its own code would run with your rights, since the {model.runtime.name} runtime has no sandbox.\n"
            "Read that code and pass --allow-unsandboxed-code, or use --runtime docker."
        )


def _opened(artifact: Artifact, choices: Choices) -> Model:
    manifest, events = artifact.manifest, choices.events
    artifact.check(choices.store.hashes)
    setup = setup_of(manifest, events, choices.runtime, choices.python, choices.allow_unsandboxed_code)
    program, runtime = program_for(artifact, setup.toolchain), setup.runtime
    differences = setup.differences(manifest) if runtime.name in setup.toolchain.row["runtimes"] else []
    is_at_home = runtime.name in program.toolchain.row["runtimes"]
    if not is_at_home and not (choices.runtime or choices.python):  # a checkpoint that was quantized natively
        runtime = DockerRuntime()
    elif not is_at_home and not program.gpus:
        program = replace(program, toolchain=default_toolchain(program.toolchain.backend, runtime.name))
        differences.append(f"it runs in {program.toolchain.name}, not {setup.toolchain.name}")
    for difference in differences:
        events.noticed(f"{manifest.id}: {difference}.")
    if obstacle := runtime.obstacle(program.toolchain):
        raise FarmError(obstacle)
    if isinstance(runtime, DockerRuntime) and (absence := runtime.absence()):
        raise FarmError(f"it needs Docker, and {absence}\nStart Docker, or pass --runtime native.")
    model = Model(artifact, program, runtime, choices)
    if program.toolchain.backend == "trtllm" and not (was_built_here(manifest) or choices.trust_remote_code):
        raise UsageError(
            "it was built elsewhere, and serving it runs the command in its manifest and the Python in its folder.\n"
            "If you trust those, pass --trust-remote-code."
        )
    if program.own_code:
        _require_trust(model)
    return model


def open_model(typed: str | Path, choices: Choices) -> Model:
    artifact = open_artifact(typed)
    try:
        model = _opened(artifact, choices)
        # Having the toolchain already means that its licence was accepted.
        obstacle = licence_obstacle(model.program.toolchain, choices.accept_nvidia_licence)
        if obstacle and not model.runtime.installed(model.program.toolchain):
            raise UsageError(obstacle)
    except FarmError as error:
        raise type(error)(f"{artifact.manifest.id}: {error}") from None
    if artifact.manifest.verdict.status != "verified":
        choices.events.noticed(f"{model.id} is {artifact.manifest.verdict.status}.")
    return model
