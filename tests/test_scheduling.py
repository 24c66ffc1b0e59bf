from hypothesis import given
from hypothesis import strategies as st

from modelfarm.core.graph import Needs, Step, Task
from modelfarm.core.units import GIB, MIB
from modelfarm.driver.scheduling import admit, batches
from modelfarm.runtimes.base import Resources

SMALL = Needs(memory=100 * MIB, cpus=8)


def step(task="a", needs=SMALL, batched=False, label="m: write x", **inputs):
    return Step(label, Task(task, batched), None, {}, inputs, needs)


def cpus(steps, budget):
    return [share.cpus for share in admit(batches(steps), {}, budget).values()]


def test_steps_on_the_same_inputs_are_batched():
    one, other = step(), step()
    ready = [step(batched=True, label=f"m: write {n}", source=source) for n, source in enumerate((one, other, one))]
    assert [batch.label for batch in batches(ready)] == ["m: write 0, 2", "m: write 1"]


def test_a_lone_step_gets_all_cores_and_equals_divide_them():
    assert cpus([step()], Resources(8 * GIB, 4)) == [4]
    assert cpus([step(), step()], Resources(8 * GIB, 4)) == [2, 2]


def test_steps_whose_files_do_not_fit_together_take_turns_with_all_cores():
    large = Needs(memory=100 * MIB, mapped=6 * GIB, cpus=8)
    assert cpus([step(needs=large), step(needs=large)], Resources(8 * GIB, 4)) == [4]


NEEDS = st.builds(Needs, memory=st.integers(1, GIB), mapped=st.integers(0, 9 * GIB), cpus=st.integers(1, 9))


@given(st.lists(st.tuples(st.sampled_from("abc"), NEEDS)), st.integers(GIB, 9 * GIB), st.integers(1, 9), st.randoms())
def test_every_step_runs_with_what_it_needs_and_the_budget_is_never_exceeded(specs, memory, cores, random):
    waiting, running = batches([step(*spec) for spec in specs]), {}
    while waiting:
        running |= admit(waiting, running, Resources(memory, cores))
        waiting = [batch for batch in waiting if batch not in running]
        assert all(share.memory >= batch.needs.memory and share.cpus for batch, share in running.items())
        assert sum(share.memory for share in running.values()) <= memory
        assert sum(share.cpus for share in running.values()) <= cores
        del running[random.choice(list(running))]
