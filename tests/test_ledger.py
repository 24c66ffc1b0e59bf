import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from modelfarm.core.graph import Cell, Layer, Needs, Step, Task, View
from modelfarm.driver.ledger import Ledger
from modelfarm.runtimes.native.runtime import NativeRuntime
from modelfarm.store.records import Record
from modelfarm.store.store import Store
from modelfarm.toolchains.table import shipped_toolchains

TOOLCHAIN, RUNTIME = shipped_toolchains()["reference"], NativeRuntime()


def random_cells(random):
    """With views, gates, and steps that are distinct but share a key."""
    nodes, steps = [View((), {"text": b"source"})], []
    for _ in range(8):
        inputs = {f"in{n}": random.choice(nodes) for n in range(random.randint(1, 2))}
        gates, params = tuple(random.sample(steps, min(len(steps), random.randint(0, 1)))), {"n": random.randint(0, 1)}
        steps.append(Step("m: step", Task("reference.tasks.selfcheck"), TOOLCHAIN, params, inputs, Needs(), gates))
        nodes += [steps[-1], View((Layer(random.choice(nodes)), Layer(steps[-1])))]
    return [Cell(f"m/{n}", "m", "f", "p", TOOLCHAIN, artifact=step) for n, step in enumerate(steps[4:])]


@settings(max_examples=25)
@given(st.randoms(use_true_random=True))
def test_after_each_step_a_ledger_says_what_a_new_one_would(random):
    """In the second build some files are gone, and come back with other bytes."""
    cells = random_cells(random)
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        for _ in range(2):
            ledger = Ledger(store, RUNTIME)
            while work := [remaining[0] for cell in cells if (remaining := ledger.outlook(cell)[0])]:
                step = random.choice(work)
                store.commit(record := Record(ledger.key(step), {"made": store.keep(random.randbytes(8))}))
                ledger.note_built(step, record)
                fresh = Ledger(store, RUNTIME)
                fresh.built = dict(ledger.built)
                assert list(map(ledger.outlook, cells)) == list(map(fresh.outlook, cells))
            for path in sorted(store.root.glob("files/*/*")):
                if random.random() < 0.6 and path.read_bytes() != b"source":
                    path.unlink()
