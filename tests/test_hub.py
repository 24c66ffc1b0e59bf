"""Against a stand-in Hub. The real one is used in test_demo.py."""

import json

import pytest

from fake_hub import REPO, FakeHub
from farm import BARE, manifest
from modelfarm.core.keys import digest_of
from modelfarm.store.store import Store

TOKEN = "hf_madeUpForThisTest"


@pytest.fixture
def hub(tiny):
    hub = FakeHub()
    hub.files = {path.name: path.read_bytes() for path in tiny.iterdir()} | {"pytorch_model.bin": b"never wanted"}
    hub.first = hub.push(hub.files)
    yield hub
    hub.stop()


@pytest.fixture
def run(any_farm, hub, tmp_path):
    (tmp_path / "m.yaml").write_text(f"models: {REPO}\ntargets: {{format: gguf, precision: Q8_0}}")

    def run(command, *arguments, **env):
        env = {"HF_ENDPOINT": hub.endpoint, "HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": "", **env}
        return any_farm(command, *arguments, *BARE, "--store", "store", "--out", "out", cwd=tmp_path, env=env)

    return run


def commit_of(ran):
    return manifest(*ran.ok().cells.values())["source"]["commit"]


def test_the_lock_holds_a_commit_until_it_is_updated_and_convert_follows_the_branch(run, hub, tmp_path):
    assert commit_of(run("build", "m.yaml")) == hub.first
    assert json.loads((tmp_path / "m.lock").read_bytes()) == {"format": 1, "models": {f"{REPO}@main": hub.first}}
    assert not [path for path, _ in hub.requests if path.endswith(".bin")]

    second = hub.push(hub.files | {"notes.pdf": b"new"})
    hub.requests.clear()
    assert commit_of(run("build", "m.yaml")) == hub.first
    assert hub.requests == []
    moved = run("convert", REPO, "--to", "gguf:Q8_0")
    assert commit_of(moved) == second
    assert moved.started == ["model: download"], "the same contents are not converted again"
    assert not [path for path, _ in hub.requests if path.endswith(".safetensors")]
    assert commit_of(run("build", "m.yaml", "--update")) == second

    hub.stop()
    offline = run("convert", REPO, "--to", "gguf:Q8_0")
    assert commit_of(offline) == second
    assert "cannot be reached" in offline.err


def test_a_download_resumes_and_the_token_is_kept_nowhere(run, hub, tmp_path):
    hub.token = TOKEN
    assert "is gated" in run("build", "m.yaml").err
    partial = Store(tmp_path / "store").root / "downloads" / digest_of([REPO, hub.first, "model.safetensors"])
    partial.parent.mkdir()
    partial.write_bytes(hub.files["model.safetensors"][:100_000])

    ran = run("build", "m.yaml", HF_TOKEN=TOKEN).ok()
    assert [asked for path, asked in hub.requests if path.endswith(".safetensors")] == ["bytes=100000-"]
    assert TOKEN not in ran.out + ran.err
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_a_damaged_download_is_not_used(run, hub, tmp_path):
    hub.serves = lambda name, content: content[:-1] + b"?" if name == "model.safetensors" else content
    ran = run("build", "m.yaml")
    assert ran.status == 1
    assert "model.safetensors arrived with another checksum" in ran.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["someone/modle"], "no such model"), ([REPO, "--revision", "v9"], "no such revision")]
)
def test_what_the_hub_lacks_is_named(run, arguments, cause):
    ran = run("convert", *arguments, "--to", "gguf:Q8_0")
    assert ran.status == 1
    assert cause in ran.json["cells"][0]["error"]


def test_a_build_that_cannot_fit_is_refused_before_the_download(run, hub):
    ran = run("build", "m.yaml", "--memory", "128M")
    assert ran.status == 1
    assert "convert needs about" in ran.err
    assert not [path for path, _ in hub.requests if path.endswith(".safetensors")]


def test_plan_writes_no_lock_and_downloads_no_weights(run, hub, tmp_path):
    assert run("plan", "m.yaml").ok().json["peak_disk"] > len(hub.files["model.safetensors"])
    assert [path.rpartition("/")[2] for path, _ in hub.requests if "/resolve/" in path] == ["config.json"]
    assert not (tmp_path / "m.lock").exists()
