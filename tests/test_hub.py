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


def downloads(hub):
    """Where each request for the weights started. One for their header has an end too."""
    ranges = (asked for path, asked in hub.requests if path.endswith(".safetensors"))
    return [asked for asked in ranges if not asked or asked.endswith("-")]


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
    assert not downloads(hub)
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
    assert downloads(hub) == ["bytes=100000-"]
    assert TOKEN not in ran.out + ran.err
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_a_busy_hub_is_waited_for_and_a_download_that_breaks_off_goes_on(run, hub, tmp_path):
    refusals = {"/revision/": [429], "/tree/": [429, 502], "model.safetensors": [503, 429]}
    hub.refuses = lambda path: next((left.pop() for part, left in refusals.items() if part in path and left), None)
    run("plan", "m.yaml").ok()
    assert not any(refusals.values())
    refusals["model.safetensors"] = [503, 429]
    breaks = [12 << 20]
    hub.breaks_off = lambda name: breaks.pop() if name == "model.safetensors" and breaks else None
    # What an earlier, killed build left is damaged too.
    partial = Store(tmp_path / "store").root / "downloads" / digest_of([REPO, hub.first, "model.safetensors"])
    partial.parent.mkdir()
    partial.write_bytes(b"garbage")
    run("build", "m.yaml").ok()
    assert not any(refusals.values())
    *_, first, after_the_break, anew = downloads(hub)
    assert (first, anew) == ("bytes=7-", None)
    assert int(after_the_break.removeprefix("bytes=")[:-1]) > 1 << 20


def test_a_hub_that_stays_busy_fails_the_cell_and_says_so(run, hub):
    hub.refuses = lambda path: 429
    assert "the Hub answered 429" in run("build", "m.yaml").json["cells"][0]["error"]


def test_a_damaged_download_is_not_used(run, hub, tmp_path):
    hub.serves = lambda name, content: content[:-1] + b"?" if name == "model.safetensors" else content
    ran = run("build", "m.yaml")
    assert ran.status == 1
    assert "model.safetensors arrived with another checksum" in ran.err
    assert not list(tmp_path.glob("out/*/*"))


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
    assert not downloads(hub)


def test_plan_writes_no_lock_and_downloads_no_weights(run, hub, tmp_path):
    assert run("plan", "m.yaml").ok().json["peak_disk"] > len(hub.files["model.safetensors"])
    assert not downloads(hub)
    assert not (tmp_path / "m.lock").exists()
