from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from modelfarm.cluster.offer import Offer, installation
from modelfarm.cluster.placement import Host, Situation, place
from modelfarm.core.gpus import Gpu, GpuNeed
from modelfarm.core.graph import Needs, Step, Task, Toolchain
from modelfarm.core.units import GIB, MIB
from modelfarm.driver.scheduling import batches
from modelfarm.runtimes.base import Resources

TOOLCHAIN = Toolchain("t", "t", {"driver": 535})


def host(name, cpus=1, memory=8 * GIB, gpus=(), files=(), driver=580):
    cards = tuple(Gpu(f"{name}-{n}", "card", architecture, GIB, driver) for n, architecture in enumerate(gpus))
    offer = Offer(name, "", installation(), "store", "docker", "linux", True, Resources(memory, cpus, cards))
    return Host(name, offer, set(files))


def step(output=MIB, memory=MIB, cpus=1, gpu=None, batched=False):
    need = GpuNeed(gpu) if gpu else None
    task = Task("quantize" if batched else "other", batched)
    return Step("m: write x", task, TOOLCHAIN, {}, {}, Needs(memory, output=output, cpus=cpus), gpus=need)


def placed(steps, hosts, running=(), size=GIB, names=()):
    def able(step):
        return [host for host in hosts if not host.lack(step, False)]

    situation = Situation(able, lambda step: {dict(names).get(step, "input"): size}, {}, lambda _: ())
    return place(batches(steps), hosts, dict(running), situation)


def counts(shares):
    return {share.host.address: len(batch.nodes) for batch, share in shares.items()}


def test_a_host_that_has_the_inputs_is_preferred_but_not_waited_for():
    hosts = [host("a"), host("b", files=["input"]), host("c")]
    assert counts(first := placed([step()], hosts)) == {"b": 1}
    assert counts(placed([step()], hosts, first)) == {"a": 1}


def test_a_free_host_takes_the_step_whose_inputs_it_has():
    far, near = step(), step()
    (batch,) = placed([far, near], [host("a", files=["near"])], names={near: "near"})
    assert batch.nodes == (near,)


def test_a_host_with_a_gpu_is_kept_for_last_and_its_driver_must_be_new_enough():
    assert counts(placed([step()], [host("a", gpus=[80]), host("b")])) == {"b": 1}
    assert counts(placed([step(gpu=80)], [host("a", gpus=[80], driver=470), host("b", gpus=[80])])) == {"b": 1}


def test_a_batch_is_split_only_where_that_ends_sooner():
    hosts = [host("a", files=["input"]), host("b"), host("c")]
    large, small = ([step(output, batched=True) for _ in range(6)] for output in (GIB, MIB))
    assert counts(placed(large, hosts)) == {"a": 2, "b": 2, "c": 2}
    assert counts(placed(small, hosts, size=MIB)) == {"a": 6}
    assert counts(placed(large, hosts, size=100 * GIB)) == {"a": 6}, "fetching the inputs would take longer"
    assert sorted(counts(placed([*large, step(), step()], hosts)).values()) == [1, 1, 6], "no host is idle"


def test_another_installation_is_refused():
    offer = host("a", gpus=[80]).offer
    assert Offer.from_text(offer.to_text()) == offer
    assert not offer.refusal("store")
    assert "it runs modelfarm 0.0" in replace(offer, installation="modelfarm 0.0").refusal("store")
    assert not Offer.from_text(None)


SIZES, CORES = st.integers(MIB, 4 * GIB), st.integers(1, 6)
HOSTS = st.lists(st.tuples(CORES, SIZES, st.lists(st.sampled_from([80, 89]), max_size=2)), min_size=1, max_size=5)
STEPS = st.lists(
    st.builds(step, SIZES, SIZES, CORES, st.sampled_from([None, 80, 89]))
    | st.builds(step, SIZES, st.just(MIB), CORES, batched=st.just(True))
)


@given(HOSTS, STEPS, st.randoms())
def test_every_step_that_fits_runs_once_and_no_host_is_overloaded(specs, steps, random):
    hosts, running = [host(str(n), *spec) for n, spec in enumerate(specs)], {}
    waiting = [s for s in steps if not all(h.lack(s, False) for h in hosts)]
    while waiting:
        running |= (new := placed(waiting, hosts, running))
        for batch, share in new.items():
            for node in batch.nodes:
                waiting.remove(node)
                assert share.cpus and share.memory >= node.needs.memory
                assert [gpu.architecture for gpu in share.gpus] == ([node.gpus.architecture] if node.gpus else [])
        for each in hosts:
            shares, budget = [share for share in running.values() if share.host is each], each.offer.budget
            gpus = [gpu for share in shares for gpu in share.gpus]
            assert sum(s.cpus for s in shares) <= budget.cpus and sum(s.memory for s in shares) <= budget.memory
            assert len(set(gpus)) == len(gpus) and set(gpus) <= set(budget.gpus)
        del running[random.choice(list(running))]
