import json
import shutil
from pathlib import Path

import pytest

from exports import edit_manifest, listed
from farm import BARE, CPUS, SMOL, edit_json, linked_copy, modelfarm
from modelfarm.core.events import Events
from modelfarm.driver.setups import setup_of
from modelfarm.replay.comparing import compare
from modelfarm.store.artifact import Manifest, open_artifact
from tensorrt_models import one_layer_bert
from test_adapters import save_adapter


@pytest.fixture
def replay(farms):
    places = ("--store", farms["native"].store, "--cpus", CPUS, "--json")
    return lambda *arguments, **options: modelfarm("replay", *places, *arguments, **options)


@pytest.fixture
def cell(farms, tiny, tmp_path):
    ran = farms["native"]("convert", tiny, "--to", "gguf:Q8_0", *BARE, "--out", tmp_path / "out")
    return Path(ran.ok().json["cells"][0]["path"])


def test_it_runs_every_step_again_from_the_manifest_alone(replay, cell, tiny, tmp_path):
    alone = shutil.copy(cell / "manifest.json", tmp_path / "alone.json")
    ran = replay(alone, "--source", linked_copy(tiny, tmp_path / "moved")).ok()
    assert (ran.json["result"], ran.started) == ("same bytes", ["tiny: convert", "tiny: write Q8_0"])


def test_a_folder_must_be_named_and_be_the_same(replay, cell, tiny, tmp_path):
    assert "a folder named tiny.\nSay where that is, with --source" in replay(cell).err
    edit_json((other := linked_copy(tiny, tmp_path / "other")) / "config.json", lambda c: c.update(rope_theta=5))
    ran = replay(cell, "--source", other)
    assert (ran.status, ran.started, "it has other contents in config.json" in ran.err) == (2, [], True)
    assert "would be replaced" in replay(cell, "--source", tiny, "--out", tmp_path / "out").err


def test_a_manifest_chooses_neither_code_nor_files(replay, cell, tiny):
    edit_manifest(cell, lambda manifest: manifest["entry"]["target"].update(calibration=str(tiny / "config.json")))
    assert "for a file of this machine" in replay(cell, "--source", tiny).err
    edit_manifest(cell, lambda manifest: manifest["source"].update(hub=str(tiny), commit="1" * 40))
    assert "with --source" in replay(cell).err
    edit_manifest(cell, lambda manifest: manifest["entry"]["model"].update(trust_remote_code=True))
    assert "pass --trust-remote-code" in replay(cell, "--source", tiny).err
    edit_manifest(cell, lambda manifest: manifest.pop("entry"))
    assert "too old" in replay(cell).err


def made(name, content, status="verified", sample="Paris", **metrics):
    verdict = {"status": status, "sample": sample, "metrics": metrics, "notes": ["it takes a GPU"]}
    return Manifest(manifest_format=1, modelfarm="0.1.0", files=[listed(name, content)], verdict=verdict)


@pytest.mark.parametrize(
    ("name", "now", "result"),
    [
        ("a.gguf", {"kl": 0.01}, "different"),
        ("a.engine", {"kl": 0.012, "latency_ms": 9}, "same outputs"),
        ("a.engine", {"kl": 0.03}, "different"),
        ("a.engine", {"kl": 0.01, "sample": "Lyon"}, "different"),
        ("a.engine", {"status": "built, not run"}, "unknown"),
    ],
)
def test_only_engines_may_be_the_same_in_other_bytes(name, now, result):
    assert compare(made(name, b"then", kl=0.01, latency_ms=1), made(name, b"now", **now), []).result == result


@pytest.mark.slow
def test_other_bytes_are_told_with_their_cause(replay, cell, tiny):
    def age(manifest):
        manifest["files"][0]["sha256"] = "0" * 64
        manifest["toolchains"][manifest["toolchain"]]["recipe"] = "earlier"

    edit_manifest(cell, age)
    assert "is not the file that its manifest describes" in replay(cell, "--source", tiny).err
    ran = replay(cell / "manifest.json", "--source", tiny, "--runtime", "native")
    assert (ran.status, ran.json["result"]) == (1, "different")
    assert ran.json["details"] == ["the toolchain llamacpp-b9222 has changed since"]


@pytest.mark.slow
def test_a_published_hub_model_needs_no_folder_and_no_download(farm, tmp_path):
    (cell,) = farm("convert", SMOL, "--to", "gguf:Q8_0", *BARE).ok().json["cells"]
    options = ("--dry-run", "--allow-unverified", "--split-above", "60M", "--out", tmp_path / "published")
    modelfarm("publish", cell["path"], "--store", farm.store, *options).ok()
    assert "license: apache-2.0" in (tmp_path / "published/README.md").read_text()
    ran = modelfarm(
        "replay",
        tmp_path / "published",
        "--store",
        farm.store,
        "--runtime",
        farm.runtime,
        "--json",
        env={"HF_HUB_OFFLINE": "1"},
    )
    assert (ran.json["result"], len(ran.started)) == ("unknown", 2)
    assert "rebuilt to the bytes that it had before it was published" in ran.err


@pytest.mark.slow
def test_an_own_toolchain_and_calibration_text(replay, farms, tiny, tmp_path):
    (text := tmp_path / "prose.txt").write_text(" ".join(f"Line {n} follows line {n - 1}." for n in range(200)))
    matrix = {
        "models": [str(tiny)],
        "toolchains": {"mine": {"extends": "llamacpp-b9222", "env": {"SOME_TOKEN": "hidden"}}},
        "targets": [{"format": "gguf", "precision": "Q4_0", "toolchain": "mine", "calibration": "prose.txt"}],
    }
    (tmp_path / "m.yaml").write_text(json.dumps(matrix))
    (cell,) = farms["native"]("build", tmp_path / "m.yaml", "--no-verify").ok().json["cells"]
    assert 'hidden"' not in Path(cell["path"], "manifest.json").read_text()
    assert "prose.txt as its `calibration`" in replay(cell["path"], "--source", tiny).err
    assert replay(cell["path"], "--source", tiny, "--file", text).ok().json["same"]


@pytest.mark.slow
def test_an_adapter_and_its_base(replay, farms, tiny, tmp_path):
    adapter = save_adapter(farms["native"], tiny, {"target_modules": ["v_proj"]}, tmp_path / "saved")
    (cell,) = farms["native"]("convert", adapter, "--to", "safetensors:fp16", *BARE).ok().json["cells"]
    assert "with --base DIR" in replay(cell["path"], "--source", adapter).err
    assert replay(cell["path"], "--source", adapter, "--base", tiny).ok().json["same"]


@pytest.mark.slow
def test_an_engine_that_cannot_run_here_is_never_called_the_same_by_its_outputs(replay, farms, tmp_path):
    bert, accept = one_layer_bert(tmp_path / "bert"), "--accept-nvidia-licence"
    target = {"format": "tensorrt", "precision": "fp16", "toolchain": "tensorrt-rtx-1.7", "gpu": "sm86"}
    (tmp_path / "m.yaml").write_text(json.dumps({"models": [str(bert)], "targets": [target | {"workspace": "1G"}]}))
    (cell,) = farms["native"]("build", tmp_path / "m.yaml", accept).ok().json["cells"]
    if cell["verdict"] == "verified":
        pytest.skip("this machine can run the engine")
    edit_manifest(
        Path(cell["path"]), lambda m: [f.update(sha256="0" * 64) for f in m["files"] if ".engine" in f["name"]]
    )
    ran = replay(cell["path"], "--source", bert, accept)
    assert (ran.status, ran.json["result"], "never run" in ran.json["details"][0]) == (1, "unknown", True)


def test_files_that_were_not_compared_are_never_called_the_same():
    rebuilt = made("a.gguf", b"honest")
    swapped = made("a.gguf", b"swapped").model_copy(update={"built_files": rebuilt.files})
    assert compare(swapped, rebuilt, []).result == "unknown"
    engine, tokenizer = made("a.engine", b"then", kl=0.01), made("deep/tokenizer.json", b"other").files
    assert compare(engine, engine.model_copy(update={"files": engine.files + tokenizer}), []).result == "different"


def test_only_a_cell_that_was_built_here_is_followed_out_of_the_sandbox(docker, cell):
    manifest = open_artifact(cell).manifest
    assert setup_of(manifest, Events()).runtime.name == "native"
    strangers = manifest.model_copy(update={"files": made("a.gguf", b"a stranger's").files})
    assert setup_of(strangers, Events()).runtime.name == "docker"
