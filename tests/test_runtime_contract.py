"""What every runtime promises, on real containers and real processes."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from farm import BARE, modelfarm
from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events
from modelfarm.core.graph import Task
from modelfarm.core.units import MIB
from modelfarm.driver.background import opening_session
from modelfarm.runtimes import protocol
from modelfarm.runtimes.base import Launch, Resources
from modelfarm.toolchains.table import shipped_toolchains

REFERENCE = shipped_toolchains()["reference"]


class Recorder(Events):
    def __init__(self):
        self.seen = []

    def progressed(self, *event):
        self.seen.append(event)


@pytest.fixture
def probe(farm, tmp_path):
    job, events = farm.job(tmp_path), Recorder()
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
        probe.events, probe.log = events.seen, session.log("probe")
        yield probe
        assert os.listdir(session.run.folder) == [session.run.lock.name]


def processes_with(word):
    return [p for p in psutil.process_iter(["cmdline"]) if any(word in part for part in p.info["cmdline"] or ())]


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.fixture
def unusual_seconds():
    return f"300.{random.Random(os.getpid()).randrange(10**9)}"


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


def test_a_hung_step_is_stopped_with_its_children(probe, unusual_seconds):
    with pytest.raises(FarmError, match="was stopped after"), probe("hang", timeout=1, seconds=unusual_seconds):
        pass
    assert eventually(lambda: not processes_with(unusual_seconds))


def test_no_child_outlives_its_step(probe, unusual_seconds):
    with probe("leave_child", seconds=unusual_seconds) as outcome:
        assert outcome.jobs[0].error is None
    assert eventually(lambda: not processes_with(unusual_seconds))


def test_a_link_is_not_accepted_as_output(probe):
    with pytest.raises(FarmError, match="not a plain file"), probe("leave_link"):
        pass


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL], ids=lambda sent: sent.name)
def test_a_stopped_builder_leaves_nothing_running_and_the_next_one_resumes(farm, tiny, tmp_path, sent):
    modelfarm("images", "build", "--runtime", farm.runtime, "--store", farm.store).ok()
    store = tmp_path / "store"
    arguments = ["convert", tiny, "--to", "gguf:Q4_K_M", "--no-verify", "--store", store, "--out", tmp_path / "out"]
    command = [sys.executable, "-m", "modelfarm", *arguments, "--runtime", farm.runtime]
    with subprocess.Popen(
        command, stderr=subprocess.DEVNULL, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as builder:
        assert eventually(lambda: processes_with("llama-imatrix") and any(store.glob("logs/*imatrix*")))
        (step,) = [p for p in processes_with("llama-imatrix") if Path(p.info["cmdline"][0]).name == "llama-imatrix"]
        step.suspend()  # so that it can only go by being stopped
        builder.send_signal(sent)
    assert eventually(lambda: not step.is_running() or step.status() == psutil.STATUS_ZOMBIE)
    assert not (tmp_path / "out").exists()

    assert farm(*arguments, *BARE).ok().started == ["tiny: write Q4_K_M"]
    assert not list(store.glob("runs/*"))
    if farm.runtime == "docker":
        label = f"org.modelfarm.runs={store}/runs"
        assert not farm.job(tmp_path).runtime.engine.api.containers(all=True, filters={"label": label})
