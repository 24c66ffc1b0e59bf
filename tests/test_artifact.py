"""Opening an export again, and having the toolchain that built it."""

import json

import pytest

from exports import edit_manifest, write_cell
from farm import ROOT
from modelfarm.core.errors import FarmError, UsageError
from modelfarm.core.events import Events
from modelfarm.driver.setups import keep_own_setup, public_settings, setup_of
from modelfarm.runtimes.native.runtime import NativeRuntime
from modelfarm.store.artifact import open_artifact
from modelfarm.store.hashes import Hashes
from modelfarm.toolchains.table import derive, shipped_toolchains


def test_a_manifest_of_format_1_opens_from_its_folder_or_a_file(tmp_path):
    folder = ROOT / "tests/stored/format-1/cell"
    for path in (folder, folder / "example.gguf", folder / "manifest.json"):
        assert open_artifact(path).files == {"example.gguf": folder / "example.gguf"}
    open_artifact(folder).check(Hashes(tmp_path))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m["files"][0].update(name="../other"), "files.0.name`: it leads out of the folder"),
        (lambda m: m.update(manifest_format=2), "newer modelfarm"),
        (lambda m: m.pop("modelfarm"), "not a manifest of modelfarm's"),
        (lambda m: m.update(own_setup="../x"), "damaged at `own_setup`"),
    ],
)
def test_a_faulty_manifest_is_explained(tmp_path, change, words):
    edit_manifest(folder := write_cell(tmp_path, "m/gguf-Q8_0"), change)
    with pytest.raises(UsageError, match=words):
        open_artifact(folder)


def test_an_edited_file_and_a_folder_of_cells_are_refused(tmp_path):
    folder = write_cell(tmp_path / "out", "m/gguf-Q8_0")
    (folder / "m-Q8_0.gguf").write_bytes(b"gguf-Q4_0")
    with pytest.raises(FarmError, match="is not the file that its manifest describes"):
        open_artifact(folder).check(Hashes(tmp_path))
    with pytest.raises(UsageError, match=r"such as .*out/m/gguf-Q8_0"):
        open_artifact(tmp_path / "out")


def test_only_this_machine_s_own_record_brings_back_a_derived_toolchain(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELFARM_HOME", str(tmp_path / "home"))
    settings = {"path": "/opt/llama", "env": {"MY_TOKEN": "abc", "LEVEL": "2", "LD_PRELOAD": "/opt/x.so"}}
    mine = derive("mine", shipped_toolchains()["llamacpp-installed"], settings)
    more = {
        "toolchain": "mine",
        "toolchains": {"mine": {"runtime": "native", "settings": public_settings(mine)}},
        "own_setup": keep_own_setup(NativeRuntime(), [mine]),
    }
    assert not any(secret in json.dumps(more["toolchains"]) for secret in ("/opt", "abc"))
    manifest = open_artifact(write_cell(tmp_path, "m/gguf-Q8_0", more=more)).manifest
    assert setup_of(manifest, Events()).toolchain.row == mine.row

    monkeypatch.setenv("MODELFARM_HOME", str(tmp_path / "elsewhere"))
    with pytest.raises(UsageError, match=r'never used: mine: .*"LEVEL": "2"'):
        setup_of(manifest, Events())
    assert setup_of(manifest, Events(), defined={"mine": mine}).toolchain is mine
