"""What a driver asks of a worker, and what can come back. It holds no credential and no path of the driver's store."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Step, Toolchain
from modelfarm.driver.ledger import Work
from modelfarm.driver.scheduling import Batch
from modelfarm.driver.worker import Assignment
from modelfarm.runtimes.base import Resources, Runtime
from modelfarm.toolchains.task_code import task_code

from .placement import first_step
from .shared import portable


class LostError(FarmError):
    """The worker, or the way to it, went away."""


class HostError(FarmError):
    """This worker cannot use the toolchain, though another may."""


@dataclass(frozen=True)
class Order:
    """To run steps or, without any, to install and share the toolchain."""

    label: str
    toolchain: Toolchain
    identity: Mapping[str, str]  # as it entered the keys
    assignment: Assignment | None = None
    code: str = ""  # likewise
    runs_model_code: bool = False


def order_for(assignment: Assignment, runtime: Runtime, runs_model_code: bool) -> Order:
    """The graph stays behind: a worker needs only the records of the inputs."""
    steps = {replace(n, inputs={}, after=()): key for n, key in assignment.keys.items() if isinstance(n, Step)}
    first, share = next(iter(steps)), assignment.resources
    keys: dict[Work, str] = dict(steps.items())
    inputs = {name: replace(portable(record), result={}, provenance={}) for name, record in assignment.inputs.items()}
    bare = Assignment(Batch(tuple(steps)), keys, inputs, Resources(share.memory, share.cpus, share.gpus))
    identity, code = runtime.identity(first.toolchain), task_code(first.task.module).digest
    return Order(assignment.batch.label, first.toolchain, identity, bare, code, runs_model_code)


def require_same_ingredients(order: Order, runtime: Runtime) -> None:
    """The driver made the keys. Under them, only what the driver itself would have made may be written."""
    if obstacle := runtime.obstacle(order.toolchain):
        raise HostError(obstacle)
    own = runtime.identity(order.toolchain)
    differing = [part for part in own if own[part] != order.identity.get(part)]
    if order.assignment and task_code(first_step(order.assignment.batch).task.module).digest != order.code:
        differing.append("task code")
    if differing:
        raise HostError(
            f"its {' and '.join(differing)} for {order.toolchain.name} is not the driver's.\n"
            "Install the same modelfarm and toolchain on both, and restart the worker."
        )
    if order.runs_model_code and not runtime.may_run_model_code:
        raise HostError("it does not allow a model's own code.\nSee `modelfarm worker --help`.")
