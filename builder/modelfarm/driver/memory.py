"""What to tell of a step that all the memory allowed was not enough for."""

from __future__ import annotations

from modelfarm.core.errors import OutOfMemoryError
from modelfarm.core.units import MIB, show_size

from .scheduling import Batch


def out_of_memory(batch: Batch, limit: int, host: int) -> OutOfMemoryError:
    """A killed step's true need is unknown: the limit is a floor, and the advice an estimate."""
    advised = max(2 * limit, 2 * batch.needs.memory + batch.needs.mapped)
    remedy = (
        f"Build again with --memory {-(-advised // MIB)}M; this machine has {show_size(host)}."
        if advised <= host
        else f"Allow about {show_size(advised)}. This machine has {show_size(host)}: raise --memory to that, "
        "give the engine more in its settings, or use a larger machine."
    )
    return OutOfMemoryError(
        f"it ran out of memory, and needs more than the {show_size(limit)} that it had "
        f"({show_size(batch.needs.memory)} was predicted).\n{remedy}"
    )
