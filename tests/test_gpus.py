"""Finding, naming and sharing GPUs. nvidia-smi is a stand-in, so nothing here proves anything about a real one."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelfarm.core.files import locked
from modelfarm.core.gpus import Gpu, GpuNeed, parse_architecture
from modelfarm.core.graph import Needs, Step, Task
from modelfarm.core.units import GIB, MIB
from modelfarm.driver.scheduling import admit, batches
from modelfarm.runtimes.base import Resources
from modelfarm.runtimes.gpus import detected_gpus, leased
from stand_ins.tensorrt.machines import A100, RTX_4090, T4, machine


@pytest.fixture
def detect(monkeypatch):
    def detect(environment, visible=None):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
        if visible is None:
            monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        return detected_gpus.__wrapped__()

    return detect


def gpu(number, architecture, memory=GIB):
    return Gpu(f"GPU-{number}", "a GPU", architecture, memory, 580)


def test_gpus_are_read_from_nvidia_smi(detect):
    assert detect(machine(T4, "NVIDIA GB10,12.1,[N/A]")) == (
        Gpu("GPU-5ca1ab1e-0000", "Tesla T4", 75, 15360 * MIB, 580),
        Gpu("GPU-5ca1ab1e-0001", "NVIDIA GB10", 121, 0, 580),
    )


def test_a_driver_of_tensorrt_7s_time_gives_no_capability_so_the_name_does(detect):
    (found,) = detect(machine("Tesla V100-SXM2-16GB,,16160", driver="440.33.01"))
    assert (found.architecture, found.driver) == (70, 440)


def test_no_program_or_no_device_means_no_gpus(detect, tmp_path):
    assert detect(machine()) == ()
    assert detect({"PATH": str(tmp_path)}) == ()


@pytest.mark.parametrize(
    ("visible", "left"), [("", []), ("-1", []), ("1", [80]), ("0, 2", [75, 89]), ("GPU-5ca1ab1e-0002", [89])]
)
def test_cuda_visible_devices_is_obeyed(detect, visible, left):
    assert [found.architecture for found in detect(machine(T4, A100, RTX_4090), visible)] == left


@pytest.mark.parametrize("typed", ["sm89", "SM_89", "8.9", "89", "l40s", "rtx4090", "NVIDIA GeForce RTX 4090"])
def test_an_architecture_is_read_as_people_type_it(typed):
    assert parse_architecture(typed) == 89


@pytest.mark.parametrize("typed", ["sm8", "Quadro P4000", "A1000", ""])
def test_an_unknown_gpu_is_not_guessed(typed):
    with pytest.raises(ValueError, match="compute capability"):
        parse_architecture(typed)


@given(st.lists(st.sampled_from([75, 89]), max_size=4), st.lists(st.sampled_from([75, 89]), max_size=6))
def test_each_gpu_serves_one_step_of_its_architecture_and_none_idles(present, wanted):
    gpus = [gpu(number, architecture) for number, architecture in enumerate(present)]
    steps = [Step("m: build", Task("a"), None, {}, {}, Needs(MIB), gpus=GpuNeed(each)) for each in wanted]
    admitted = admit(batches(steps), {}, Resources(GIB, 8, gpus))
    given_out = [(batch.gpus.architecture, one) for batch, share in admitted.items() for one in share.gpus]
    assert all(architecture == one.architecture for architecture, one in given_out)
    assert len(set(given_out)) == len(admitted) == sum(min(present.count(a), wanted.count(a)) for a in (75, 89))


def test_a_lease_holds_other_builds_back_from_that_gpu_only(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELFARM_HOME", str(tmp_path))
    order = []

    def other_build():
        with leased([gpu(0, 89)]):
            order.append("second")

    waiting = threading.Thread(target=other_build)
    with leased([gpu(0, 89)]):
        waiting.start()
        with leased([gpu(1, 89)]), locked(tmp_path / "gpus/GPU-0", wait=False) as had:
            assert not had
        order.append("first")
    waiting.join()
    assert order == ["first", "second"]
