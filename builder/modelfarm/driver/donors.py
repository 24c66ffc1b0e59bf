"""Earlier results that a step may copy from, because they differ from its own only by one input.

A donor never enters a key: with it or without, the step must write the same bytes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from modelfarm.core.graph import Step
from modelfarm.runtimes.base import Launch, Runtime
from modelfarm.store.records import Record
from modelfarm.store.store import Store
from modelfarm.toolchains.task_code import task_code

_REMEMBERED = 8


def with_donors(
    launch: Launch,
    steps: Sequence[Step],
    keys: Sequence[str],
    inputs: Mapping[str, Record],
    store: Store,
    runtime: Runtime,
) -> Launch:
    """Adds the input `donors`, whose files are named `<job's number>-<sha256>`. Notes these steps as later donors."""
    files: dict[str, Path] = {}
    for number, (step, key) in enumerate(zip(steps, keys, strict=True)):
        if not step.donors_differ_in:
            continue
        family = (
            "donors",
            task_code(step.task.module).digest,
            runtime.identity(step.toolchain),
            step.toolchain.row.get("env"),
            dict(step.params),
            {name: record.content for name, record in inputs.items() if name != step.donors_differ_in},
        )
        earlier = {other: record for other in store.recall(*family) or () if (record := store.record(other))}
        store.note(list(dict.fromkeys([key, *earlier]))[:_REMEMBERED], *family)
        if donor := next(filter(store.holds, earlier.values()), None):
            files |= {f"{number}-{file.sha256}": store.path(file) for file in donor.files.values()}
    return replace(launch, inputs={**launch.inputs, "donors": files}) if files else launch
