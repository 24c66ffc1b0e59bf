import json
import os
import shutil
import subprocess

import pytest

from farm import ROOT
from modelfarm.core.errors import FarmError, UsageError
from modelfarm.sources.lock import Lock
from modelfarm.store import hashes
from modelfarm.store.export import export
from modelfarm.store.records import Record
from modelfarm.store.runs import starting_run
from modelfarm.store.store import Store

CONTENT = b"weights" * 20_000


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def absorbed(store, content=CONTENT):
    (path := store.root / "new").write_bytes(content)
    return store.absorb(path)


def exported(store, folder, **files):
    listing = [{"name": name, "sha256": file.sha256} for name, file in files.items()]
    return export(store, folder, files, {"modelfarm": "test", "files": listing})


def edit_in_place(path):
    path.chmod(0o644)
    before = path.stat()
    with path.open("r+b") as file:
        file.write(b"EDITED")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_edit_is_noticed_though_size_and_modification_time_are_the_same(store, tmp_path, monkeypatch):
    monkeypatch.setattr(hashes, "_SETTLING_NS", 0)
    (path := tmp_path / "model").write_bytes(CONTENT)
    first = store.hashes.sha256(path)
    assert store.hashes.remembered(path) == first
    subprocess.run(["sleep", "0.02"], check=True)
    edit_in_place(path)
    assert store.hashes.sha256(path) != first


def test_an_export_passes_its_own_checksums(store, tmp_path):
    exported(store, tmp_path / "cell", **{"a b.gguf": absorbed(store)})
    subprocess.run(["sha256sum", "--check", "SHA256SUMS"], cwd=tmp_path / "cell", check=True)


def test_editing_an_export_changes_no_other_and_no_cache_hit_and_is_not_lost(store, tmp_path):
    file = absorbed(store)
    for folder in ("one", "two"):
        exported(store, tmp_path / folder, model=file)
    subprocess.run(["sleep", "0.02"], check=True)
    edit_in_place(tmp_path / "one/model")
    assert (tmp_path / "two/model").read_bytes() == CONTENT
    assert store.holds(Record("", {"model": file})) == (store.path(file).read_bytes() == CONTENT)

    (notice,) = exported(store, tmp_path / "one", model=absorbed(store))
    assert (tmp_path / "one/model").read_bytes() == CONTENT
    assert (tmp_path / "one" / notice.split()[-1][:-1]).read_bytes().startswith(b"EDITED")


@pytest.mark.parametrize("name", ["model", "manifest.json", "SHA256SUMS"])
def test_export_does_not_overwrite_a_file_of_the_users(store, tmp_path, name):
    (mine := tmp_path / name).write_text("mine")
    with pytest.raises(FarmError, match="in the way"):
        exported(store, tmp_path, model=absorbed(store))
    assert mine.read_text() == "mine"


def test_a_new_export_replaces_only_the_old_one(store, tmp_path):
    exported(store, tmp_path / "cell", old=absorbed(store))
    (tmp_path / "cell/notes.txt").touch()
    exported(store, tmp_path / "cell", new=absorbed(store, b"other"))
    assert sorted(os.listdir(tmp_path / "cell")) == ["SHA256SUMS", "manifest.json", "new", "notes.txt"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:20],
        lambda text: "[]",
        lambda text: text.replace('"size"', '"sizf"'),
        lambda text: text.replace('"key": "a"', '"key": "b"'),
        lambda text: text.replace('"sha256": "', '"sha256": "../'),
    ],
)
def test_a_damaged_record_counts_as_absent(store, damage):
    store.commit(Record("a", {"model": absorbed(store)}))
    assert store.record("a")
    (path := store.root / "records/a.json").write_text(damage(path.read_text()))
    assert store.record("a") is None


def test_an_output_that_is_a_hard_link_is_copied(store, tmp_path):
    (mine := tmp_path / "mine").write_bytes(CONTENT)
    (output := tmp_path / "output").hardlink_to(mine)
    assert not store.path(store.absorb(output)).samefile(mine)
    assert mine.stat().st_mode & 0o200


def test_a_folder_with_other_files_is_not_made_a_store(tmp_path):
    (tmp_path / "runs").mkdir()
    with pytest.raises(UsageError, match="holds other files"):
        Store(tmp_path)


def test_a_dead_runs_folder_goes_and_a_live_ones_stays(store):
    (dead := store.root / "runs/dead").mkdir(parents=True)
    with starting_run(store) as first, starting_run(store) as second:
        assert not dead.exists()
        assert second.others() == [first]
        assert first.is_alive()


def test_files_of_format_1_open(tmp_path):
    """tests/stored holds what a release wrote. It is never regenerated."""
    stored = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored")
    store = Store(stored / "store")
    record = store.record("example")
    assert store.holds(record)
    assert store.path(record.files["model.gguf"]).read_text() == "example\n"
    assert Lock(stored / "matrix.lock").commits == {"owner/name@main": "1" * 40}
    exported(store, stored / "cell", other=absorbed(store))
    assert not (stored / "cell/example.gguf").exists(), "its manifest says that we wrote it"


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "modelfarm-store.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(UsageError, match="newer modelfarm"):
        Store(tmp_path)
