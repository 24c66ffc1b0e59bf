"""Planning, caching and resources."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from farm import BARE, Farm, edit_json, linked_copy, modelfarm
from modelfarm.backends.gguf_types import BITS
from modelfarm.core.graph import Needs, Step, Task, parents
from modelfarm.core.units import MIB
from modelfarm.driver import build
from modelfarm.runtimes.base import Resources
from modelfarm.store.store import Store


def test_equal_steps_are_merged(farms, tiny, tmp_path):
    types = list(BITS)[:20]
    matrix = {
        "models": [{"source": str(tiny), "name": f"m{n}"} for n in range(50)],
        "targets": {"format": "gguf", "precision": types},
    }
    (tmp_path / "m.yaml").write_text(json.dumps(matrix))
    plan = farms["native"]("plan", tmp_path / "m.yaml", "--store", tmp_path / "store").json
    kinds = [step["label"].split()[1] for step in plan["steps"]]
    assert len(plan["cells"]) == 1000
    assert {kind: kinds.count(kind) for kind in kinds} == {
        "convert": 50,
        "reference": 1,
        "imatrix": 50,
        "write": 1000,
        "verify": 1050,
    }


def test_a_broken_model_stops_no_other_and_changes_are_explained(any_farm, tiny, tmp_path):
    any_farm = Farm(any_farm.runtime, tmp_path)  # this test damages a file of the store
    good = linked_copy(tiny, tmp_path / "1 good, 모델: a")
    edit_json(
        linked_copy(tiny, tmp_path / "unknown") / "config.json", lambda c: c.update(architectures=["GPT2LMHeadModel"])
    )
    matrix = {"models": ["./absent", "./unknown", f"./{good.name}"], "targets": {"format": "gguf", "precision": "Q8_0"}}
    (tmp_path / "m.yaml").write_text(json.dumps(matrix))
    ran = any_farm("build", tmp_path / "m.yaml", *BARE)
    absent, unknown, built = ran.json["cells"]
    assert (ran.status, built["status"]) == (1, "built")
    assert "does not exist" in absent["error"]
    assert "converter stopped" in unknown["error"]
    assert "GPT2LMHeadModel" in Path(unknown["error"].rpartition("Log: ")[2]).read_text()

    def reasons():
        return [step["reason"] for step in any_farm("plan", tmp_path / "m.yaml", *BARE, "--only", "1*").json["steps"]]

    (good / "optimizer.pt").touch()
    assert reasons() == [None, None]
    (exported := Path(built["files"][0])).chmod(0o644)
    original = exported.read_bytes()
    with exported.open("r+b") as file:
        file.write(b"edit")
    any_farm("build", tmp_path / "m.yaml", *BARE, "--only", "1*").ok()
    assert exported.read_bytes() == original
    edit_json(good / "config.json", lambda config: config.update(rope_theta=5))
    assert reasons() == ["input source changed", "may change with input conversion, metadata"]


def test_two_builds_at_once_share_the_work(any_farm, tiny, tmp_path):
    def convert(out):
        return any_farm(
            "convert", tiny, "--to", "gguf:Q8_0", *BARE, "--store", tmp_path / "store", "--out", tmp_path / out
        ).ok()

    with ThreadPoolExecutor() as pool:
        one, other = (
            Path(ran.json["cells"][0]["path"], "manifest.json").read_text() for ran in pool.map(convert, "ab")
        )
    assert one == other, "down to the seconds that each step took"


def test_a_build_that_the_disk_cannot_hold_is_refused(any_farm, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(Store, "free_space", lambda _: 1000)
    (result,) = any_farm.build(any_farm.planned(tiny, "F32", verify=False, name="too-large"), tmp_path / "out")
    assert "the build needs about" in result.error


def test_intermediates_go_when_space_is_short_and_their_cells_stay_cached(any_farm, tiny, tmp_path, monkeypatch):
    """The disk is a stand-in that is full once the build has been admitted."""
    own = Farm(any_farm.runtime, tmp_path)
    first, second = (own.planned(tiny, "Q8_0", verify=False, name=name)[0] for name in ("early", "late"))
    own.build([first], tmp_path / "out")
    monkeypatch.setattr(build, "refuse_what_cannot_fit", lambda cells, *_: cells)
    monkeypatch.setattr(Store, "free_space", lambda _: 0)
    assert [result.status for result in own.build([first, second], tmp_path / "out")] == ["cached", "built"]
    ledger = own.job(tmp_path).ledger
    assert not ledger.holds(*parents(first.artifact.inputs["conversion"]))
    assert ledger.outlook(first) == ([], None)


def test_a_step_out_of_memory_gets_more_while_there_is_more_and_says_what_it_needs(farm, tiny, tmp_path):
    (cell,), notices = farm.planned(tiny, "F16"), []
    inputs = {"source": cell.artifact.inputs["source"]}
    step = Step("test: hoard", Task("in_toolchain.probe"), cell.toolchain, {"action": "hoard"}, inputs, Needs(MIB))

    def built_with(memory):
        job = Farm(farm.runtime, tmp_path).job(tmp_path / "out")
        job.budget, job.events.noticed = Resources(memory * MIB, 8), notices.append  # it takes 1 GiB and one core
        return build.build(job, [replace(cell, artifact=step, checks=())])[0]

    error = built_with(256).error
    assert "needs more than the 256 MiB that it had" in error
    assert "--memory 512M" in error
    notices.clear()
    assert built_with(1536).manifest["artifact"] == {"hoarded": 64}
    assert notices[:2] == [f"test: hoard ran out of memory at {at} MiB, and gets more." for at in (192, 384)]
    assert notices[2].startswith("test: hoard needed up to 1.")


def test_a_toolchain_that_cannot_be_installed_fails_its_cells(farms, tiny, tmp_path):
    env = {"MODELFARM_HOME": str(tmp_path), "MODELFARM_CONDA_MIRROR": "http://127.0.0.1:9"}
    ran = farms["native"]("convert", tiny, "--to", "gguf:Q8_0,Q4_0", "--name", "unreachable", env=env)
    assert [cell["status"] for cell in ran.json["cells"]] == ["failed", "failed"]
    assert "Check the network" in ran.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["convert", "a/b"],
        ["convert", "a/b", "--to", "gguf"],
        ["convert", "a/b", "--to", "gguf:Q9"],
        ["build", "absent.yaml"],
        ["plan", "x", "--memory", "lots"],
    ],
)
def test_bad_usage_exits_with_2(arguments, tmp_path):
    ran = modelfarm(*arguments, "--json", "--store", tmp_path)
    assert (ran.status, ran.out) == (2, "")


def test_help_imports_no_library():
    assert not [
        name
        for name in ("pydantic", "yaml", "docker", "rich", "huggingface_hub")
        if f" {name}\n" in modelfarm("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).ok().err
    ]
