"""simulated_workers.py ADDRESS FOLDER FIRST COUNT: real workers in one process, whose steps only sleep."""

from __future__ import annotations

import asyncio
import json
import sys
import time
from pathlib import Path

from modelfarm.cluster.agent import Site
from modelfarm.cluster.bucket import Bucket
from modelfarm.cluster.network import configure_dask, endpoint
from modelfarm.cluster.offer import Offer, installation
from modelfarm.cluster.runtime import platform_of
from modelfarm.cluster.shared import Shared
from modelfarm.cluster.worker import new_worker
from modelfarm.core.events import Events
from modelfarm.core.graph import Toolchain
from modelfarm.core.units import GIB
from modelfarm.runtimes.base import Exit, Launch, Resources, Session
from modelfarm.runtimes.native.runtime import NativeRuntime
from modelfarm.store.store import Store


class Sleeping(NativeRuntime):
    def installed(self, toolchain: Toolchain) -> str | None:
        return "simulated"

    def execute(self, launch: Launch, folder: Path, session: Session) -> Exit:
        (params,) = launch.params
        time.sleep(params["seconds"])
        (folder / "out0").mkdir()
        (folder / "out0/made").write_text(launch.label)
        job: dict[str, object] = {"result": {}, "digests": {}, "error": None}
        result = {"jobs": [job], "commands": [], "versions": {}, "peak_memory": {}}
        (folder / "result.json").write_text(json.dumps(result))
        return Exit(0, out_of_memory=False)


async def serve(address: str, folder: Path, numbers: range) -> None:
    configure_dask()
    bucket, runtime = Bucket(str(folder / "shared")), Sleeping()
    same = installation(), Shared(bucket, Events()).identity(), runtime.name, platform_of(runtime)
    workers = []
    for name in (f"simulated-{number}" for number in numbers):
        offer = Offer(name, "", *same, False, Resources(GIB, 1))
        site = Site(Store(folder / name).root, bucket, lambda _: runtime, Events())
        workers.append(await new_worker(endpoint(address, None), endpoint("127.0.0.1:0", None), offer, site))
    await asyncio.Event().wait()


if __name__ == "__main__":
    first, count = map(int, sys.argv[3:])
    asyncio.run(serve(sys.argv[1], Path(sys.argv[2]), range(first, first + count)))
