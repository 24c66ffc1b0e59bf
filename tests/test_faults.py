"""A lost engine, a full disk and a damaged store, each with the build after it. Kills are in test_soak.py."""

import errno
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from engine_proxy import EngineProxy
from farm import BARE, Farm, checksums, manifest
from modelfarm.core.errors import explained
from modelfarm.core.graph import Needs, Step, Task
from modelfarm.core.units import MIB

WRITE = ["faulty: write Q8_0"]


def convert(farm, tiny, *arguments, **options):
    return farm("convert", tiny, "--to", "gguf:Q8_0", "--name", "faulty", *BARE, *arguments, **options)


@pytest.fixture(scope="module")
def undisturbed(any_farm, tiny, tmp_path_factory):
    farm = Farm(any_farm.runtime, tmp_path_factory.mktemp("undisturbed"))
    return farm, convert(farm, tiny).ok()


@pytest.fixture
def halfway(undisturbed, tmp_path):
    """A farm that has the conversion, and not yet the file."""
    farm, ran = undisturbed
    own, made = Farm(farm.runtime, tmp_path), manifest(*ran.cells.values())
    last = (f"{made['steps'][-1]['key']}.json", made["files"][0]["sha256"])
    shutil.copytree(farm.store, own.store, ignore=shutil.ignore_patterns(*last))
    return own


@pytest.fixture
def small_disk(tmp_path):
    """Resizes a filesystem of this test's own, and returns its folder."""
    (folder := tmp_path / "disk").mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], capture_output=True, text=True)
    if mounted.returncode:
        pytest.skip(f"needs to mount a tmpfs: {mounted.stderr.strip()}")

    def resized(size):
        subprocess.run(["mount", "-o", f"remount,size={size}", folder], check=True)
        return folder

    yield resized
    subprocess.run(["umount", "--lazy", folder], check=True)


# In the order in which a build asks.
REQUESTS = {
    "info": rb"GET \S+/info",
    "list": rb"GET \S+/containers/json",
    "image": rb"GET \S+/images/",
    "start": rb"POST \S+/start",
    "logs": rb"GET \S+/logs",
}


def test_the_engine_going_away_fails_the_cell_and_the_next_build_tidies_and_resumes(docker, undisturbed, halfway, tiny):
    if not (engine := getattr(docker.engine.api._custom_adapter, "socket_path", None)):
        pytest.skip("needs an engine on a Unix socket")

    def containers():
        return docker.engine.api.containers(all=True, filters={"label": f"org.modelfarm.runs={halfway.store}/runs"})

    for moment, request in REQUESTS.items():
        with tempfile.TemporaryDirectory() as short:  # a socket's path has a limit
            proxy = EngineProxy(Path(short, "engine"), engine, re.compile(request).match)
            ran = convert(halfway, tiny, env={"DOCKER_HOST": proxy.address})
            proxy.cut()
        (cell,) = ran.json["cells"]
        assert (proxy.is_cut, ran.status, cell["status"]) == (True, 1, "failed"), moment
        assert "no Docker engine answers" in cell["error"], moment
    assert containers()
    assert not list(halfway.folder.glob("out/*/*"))

    resumed = convert(halfway, tiny).ok()
    assert (resumed.started, checksums(resumed)) == (WRITE, checksums(undisturbed[1]))
    assert not containers()


def test_a_disk_that_fills_during_a_step_is_named_and_freed(any_farm, tiny, small_disk, tmp_path):
    own = Farm(any_farm.runtime, small_disk("16m"))
    (cell,) = own.planned(tiny, "F16")
    step = Step("test: fill", Task("in_toolchain.probe"), cell.toolchain, {"action": "fill", "mib": 32}, {}, Needs(MIB))
    cells = [replace(cell, artifact=step, checks=())]
    assert "the disk of the store is full" in own.build(cells, tmp_path / "out")[0].error
    assert shutil.disk_usage(own.folder).free > 15 * MIB
    small_disk("48m")
    assert own.build(cells, tmp_path / "out")[0].manifest["files"][0]["size"] == 32 * MIB


def test_a_full_disk_gets_no_partial_export(undisturbed, tiny, small_disk):
    farm, expected = undisturbed
    ran = convert(farm, tiny, "--out", out := small_disk("4m"))
    assert (ran.status, ran.json["cells"][0]["status"]) == (1, "failed")
    assert "the disk is full" in ran.err
    assert [path.name for path in out.rglob("*") if "report" not in path.name] == ["faulty"]
    resumed = convert(farm, tiny, "--out", small_disk("32m")).ok()
    assert (resumed.started, checksums(resumed)) == ([], checksums(expected))


def test_a_store_that_cannot_even_be_made_still_gives_json(any_farm, tiny, small_disk):
    ((disk := small_disk("1m")) / "filler").write_bytes(bytes(MIB))
    ran = convert(any_farm, tiny, "--store", disk / "store")
    assert (ran.status, ran.json["cells"]) == (1, [])
    assert "the disk is full" in ran.json["error"]


def test_a_quota_counts_as_a_full_disk():
    assert "the disk is full at /x" in str(explained(OSError(errno.EDQUOT, os.strerror(errno.EDQUOT), "/x")))


def test_a_damaged_file_in_the_store_is_made_again(undisturbed, tiny, tmp_path):
    farm, expected = undisturbed
    (sha256,) = checksums(expected).values()
    own = Farm(farm.runtime, tmp_path)
    shutil.copytree(farm.store, own.store)
    (kept,) = own.store.glob(f"files/*/{sha256}")
    kept.chmod(0o644)
    with kept.open("r+b") as file:
        file.write(b"damage")
    ran = convert(own, tiny).ok()
    assert ran.started == WRITE
    assert Path(ran.json["cells"][0]["files"][0]).read_bytes().startswith(b"GGUF")


def test_an_export_that_replaces_a_better_one_says_so(any_farm, tiny, tmp_path):
    arguments = ("convert", tiny, "--to", "gguf:Q4_K_M", "--out", tmp_path)
    assert "earlier export" not in any_farm(*arguments).ok().err
    notice = "tiny/gguf-Q4_K_M replaces an earlier export: it was made with the step `imatrix`; it was verified, and"
    assert notice in any_farm(*arguments, *BARE).ok().err
    assert "earlier export" not in any_farm(*arguments, *BARE).ok().err
