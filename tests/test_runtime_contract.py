"""What every runtime promises, on real containers and real processes."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from farm import Farm, eventually
from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events
from modelfarm.core.files import is_locked
from modelfarm.core.graph import Task
from modelfarm.core.units import MIB
from modelfarm.driver.background import opening_session
from modelfarm.driver.build import build
from modelfarm.runtimes import protocol
from modelfarm.runtimes.base import Launch, Resources
from modelfarm.toolchains import task_code
from modelfarm.toolchains.table import shipped_toolchains

REFERENCE = shipped_toolchains()["reference"]


class Recorder(Events):
    def __init__(self):
        self.seen = []

    def progressed(self, *event):
        self.seen.append(event)


@pytest.fixture
def probe(farm, tmp_path):
    job, events = Farm(farm.runtime, tmp_path).job(tmp_path), Recorder()
    (data := tmp_path / "odd, name: 한글.txt").write_text("given")

    @contextmanager
    def probe(action, timeout=60, **params):
        inputs, limits = {"data": {data.name: data}}, Resources(256 * MIB, 1)
        launch = Launch(
            "probe", Task("in_toolchain.probe"), REFERENCE, [{"action": action, **params}], inputs, limits, timeout
        )
        with protocol.running(job.runtime.execute, launch, session) as outcome:
            yield outcome

    with opening_session(job.store, job.runtime, events) as session:
        job.runtime.install(REFERENCE, session, "install")
        probe.events, probe.log, probe.data = events.seen, session.log("probe"), data
        yield probe
        assert os.listdir(session.run.folder) == [session.run.lock.name]


def test_a_step_reads_its_inputs_and_returns_files_a_result_progress_and_a_log(probe, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_madeUpForThisTest")
    with probe("describe") as outcome:
        (job,) = outcome.jobs
        assert job.files["copy.txt"].read_text() == "given"
        assert job.files["copy.txt"].stat().st_uid == os.getuid()
    assert "hf_madeUp" not in str(job.result["environment"])
    assert job.result["threads"] == 1
    assert outcome.provenance["peak_memory"]["resident"] > MIB
    assert ("probe", 0.5, "halfway") in probe.events
    assert "a line for the log" in probe.log.read_text()


def test_a_container_has_no_network_no_capabilities_and_nothing_writable_but_its_folder(probe, farm):
    if farm.runtime != "docker":
        pytest.skip("only a container promises this")
    with probe("confinement") as outcome:
        result = outcome.jobs[0].result
    assert not [name for name in result["interfaces"] if name.startswith(("eth", "en", "docker"))]
    assert result["capabilities"] == 0
    assert result["read_only"] == [True, True, True]


def test_a_tasks_own_message_arrives_whole(probe):
    with probe("fail") as outcome:
        assert outcome.jobs[0].error == "the cause.\nThe remedy."


def test_the_memory_limit_holds_and_is_reported_as_such(probe):
    with pytest.raises(FarmError, match="out of memory at 256 MiB"), probe("hoard"):
        pass


def test_a_hung_step_is_stopped_with_its_children(probe):
    with pytest.raises(FarmError, match="was stopped after"), probe("hang", timeout=3):
        pass
    assert "the child runs" in probe.log.read_text()
    assert eventually(lambda: not is_locked(probe.data))


def test_no_child_outlives_its_step(probe):
    with probe("leave_child") as outcome:
        assert outcome.jobs[0].error is None
    assert eventually(lambda: not is_locked(probe.data))


@pytest.mark.parametrize("action", ["leave_link", "link_result"])
def test_a_link_is_not_accepted_as_output(probe, action):
    with pytest.raises(FarmError, match="not a plain file"), probe(action):
        pass


def test_a_result_that_the_harness_did_not_write_is_refused(probe):
    with pytest.raises(FarmError, match="another shape"), probe("forge", text='{"jobs": [7]}'):
        pass


BUILDER = """
import sys, pathlib
from modelfarm.core.events import Events
from modelfarm.core.graph import Task
from modelfarm.driver.background import opening_session
from modelfarm.runtimes import protocol
from modelfarm.runtimes.base import Launch, Resources
from modelfarm.toolchains import task_code
from modelfarm.toolchains.table import shipped_toolchains
from farm import Farm

folder, task_code.IMAGES, data = map(pathlib.Path, sys.argv[2:])
job, toolchain, inputs = Farm(sys.argv[1], folder).job(folder), shipped_toolchains()["reference"], {"data": {"a": data}}
launch = Launch("probe", Task("in_toolchain.probe"), toolchain, [{"action": "wait"}], inputs, Resources(2**28, 1), 900)
with opening_session(job.store, job.runtime, Events()) as session:
    protocol.running(job.runtime.execute, launch, session).__enter__()
"""


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL], ids=lambda sent: sent.name)
def test_a_step_ends_with_its_builder_and_the_next_command_removes_what_is_left(probe, farm, tmp_path, sent):
    """test_soak.py stops whole builds, and checks that they resume."""
    own = Farm(farm.runtime, tmp_path / "stopped")
    with subprocess.Popen(
        [sys.executable, "-c", BUILDER, farm.runtime, own.folder, task_code.IMAGES, probe.data],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as builder:
        assert eventually(lambda: is_locked(probe.data))
        builder.send_signal(sent)
    assert eventually(lambda: not is_locked(probe.data))

    job = own.job(tmp_path)
    assert build(job, []) == []
    assert not list(own.store.glob("runs/*"))
    if farm.runtime == "docker":
        label = f"org.modelfarm.runs={own.store}/runs"
        assert not job.runtime.engine.api.containers(all=True, filters={"label": label})
