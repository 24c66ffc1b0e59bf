"""Exports of many files: killed at every point, and among links and files of the user's."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from modelfarm.core.errors import FarmError
from modelfarm.store.export import export
from modelfarm.store.store import Store

OLD = {"weights": b"old" * 40_000, "config": b"old", "pool/config": b"old", "gone/file": b"old", "same": b"same"}
NEW = {"weights": b"new" * 40_000, "config": b"new", "pool/config": b"new", "added/file": b"new", "same": b"same"}
THIRD = {"weights": b"third" * 40_000, "config": b"third"}
RETEMPLATED = OLD | {"config": b"new"}
CHANGES = ("os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir")


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # it takes most of the time, and only a power cut needs it
    return Store(tmp_path / "store")


def exported(store, folder, contents, out=None):
    files = {name: store.keep(content) for name, content in contents.items()}
    listing = [{"name": name, "sha256": file.sha256} for name, file in files.items()]
    return export(store, folder, files, {"modelfarm": "test", "files": listing}, out)


def contents_of(folder):
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in paths.items() if name not in ("manifest.json", "SHA256SUMS")}


def was_killed(at, action):
    """Runs it in a process that is killed just before its change number `at` to the filesystem."""
    if not (child := os.fork()):
        changes = itertools.count()
        sys.addaudithook(lambda event, _: event in CHANGES and next(changes) == at and os.kill(os.getpid(), 9))
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("earlier", "killed", "resumed"), [({}, NEW, NEW), (OLD, NEW, NEW), (OLD, NEW, THIRD), (OLD, RETEMPLATED, OLD)]
)
def test_a_kill_at_any_point_mixes_no_builds_and_the_next_export_mends_it(store, tmp_path, earlier, killed, resumed):
    folder, mine = tmp_path / "out/cell", {"notes.txt": b"mine"} if earlier else {}
    for at in itertools.count():
        shutil.rmtree(folder.parent, ignore_errors=True)
        if earlier:
            exported(store, folder, earlier)
            (folder / "notes.txt").write_bytes(b"mine")
        if not was_killed(at, lambda: exported(store, folder, killed)):
            break
        left = {name: content for name, content in contents_of(folder).items() if name[0] != "." and name not in mine}
        assert left.items() <= earlier.items() or left.items() <= killed.items()
        if "weights" in left or (folder / "manifest.json").exists() or not earlier:
            assert left in (earlier, killed)
        if (folder / "manifest.json").exists():
            assert {file["name"] for file in json.loads((folder / "manifest.json").read_bytes())["files"]} == set(left)

        assert exported(store, folder, resumed) == []
        assert contents_of(folder) == resumed | mine
        assert os.listdir(folder.parent) == ["cell"]
        assert not list(folder.glob(".*"))
        subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=folder, check=True)
    assert at > 10


@pytest.mark.parametrize(
    "link", ["model", "model/cell", "model/cell/pool", "model/cell/config", "model/cell/SHA256SUMS"]
)
def test_a_link_does_not_lead_an_export_elsewhere(store, tmp_path, link):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (path := tmp_path / "out" / link).parent.mkdir(parents=True)
    path.symlink_to(elsewhere / "absent" if path.name in ("config", "SHA256SUMS") else elsewhere)
    with pytest.raises(FarmError, match="is a link"):
        exported(store, tmp_path / "out/model/cell", NEW, tmp_path / "out")
    assert path.is_symlink()
    assert not os.listdir(elsewhere)


def test_nothing_outside_is_deleted_through_an_edited_manifest_or_a_link(store, tmp_path):
    exported(store, folder := tmp_path / "cell", OLD)
    (folder / "gone").rename(tmp_path / "moved")
    (folder / "gone").symlink_to(tmp_path / "moved")
    (tmp_path / "same").write_bytes(b"same")
    (folder / "manifest.json").write_text((folder / "manifest.json").read_text().replace('"same"', '"../same"'))
    exported(store, folder, NEW)
    assert (tmp_path / "moved/file").exists()
    assert (tmp_path / "same").exists()


@pytest.mark.parametrize("name", ["../up", "/absolute", "manifest.json", "SHA256SUMS/x", ".modelfarm-unfinished.json"])
def test_a_name_that_leaves_the_folder_or_is_ours_is_refused(store, tmp_path, name):
    with pytest.raises(FarmError, match="cannot be exported"):
        exported(store, tmp_path / "cell", {name: b"x"})


def test_an_edited_file_that_the_new_export_lacks_is_set_aside(store, tmp_path):
    exported(store, tmp_path / "cell", OLD)
    (tmp_path / "cell/same").write_bytes(b"edited")
    (notice,) = exported(store, tmp_path / "cell", THIRD)
    assert contents_of(tmp_path / "cell") == THIRD | {notice.split()[-1][:-1]: b"edited"}


def test_odd_names_pass_sha256sum(store, tmp_path):
    exported(store, tmp_path / "cell", {"a\\b": b"1", "line\nbreak": b"2", "-한글, x": b"3"})
    subprocess.run(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=tmp_path / "cell", check=True)


def test_a_source_file_that_changed_since_it_was_checked_is_not_exported(store, tmp_path):
    (source := tmp_path / "tokenizer.json").write_bytes(OLD["weights"])
    files = {"tokenizer.json": store.refer_to(source)}
    source.write_bytes(b"changed")
    with pytest.raises(FarmError, match="changed during the build"):
        export(store, tmp_path / "cell", files, {})
    assert not (tmp_path / "cell").exists()


def test_exports_to_one_folder_at_once_take_turns(tmp_path):
    def one(index):
        return exported(Store(tmp_path / f"store{index}"), tmp_path / "out/cell", (OLD, NEW)[index % 2])

    with ThreadPoolExecutor(8) as pool:
        assert not any(list(pool.map(one, range(16))))
    assert contents_of(tmp_path / "out/cell") in (OLD, NEW)
