"""The user's archive and NVIDIA's base images. The archive is a stand-in, and no image of NVIDIA's is pulled."""

import ast
import hashlib
import io
import re
import sys
import tarfile
import tracemalloc
import zipfile
from dataclasses import replace

import pytest

from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events
from modelfarm.core.units import MIB
from modelfarm.driver.background import opening_session
from modelfarm.runtimes.docker import base_image
from modelfarm.runtimes.docker.building import build_image
from modelfarm.store.store import Store
from modelfarm.toolchains.recipe import recipe_of
from modelfarm.toolchains.table import derive, shipped_toolchains
from modelfarm.toolchains.task_code import task_code

CLASSIC = shipped_toolchains()["tensorrt-7.0"]


@pytest.fixture
def session(docker, tmp_path):
    with opening_session(Store(tmp_path / "store"), docker, Events()) as session:
        yield session


def with_archive(path, checksum=None, **settings):
    checksum = checksum or hashlib.sha256(path.read_bytes()).hexdigest()
    return derive("mine", CLASSIC, {"archive": path, "archive_sha256": checksum, **settings})


def test_an_archives_checksum_decides_the_tag_and_its_path_does_not(tmp_path):
    here, there, other = (
        recipe_of(with_archive(tmp_path / name, checksum))
        for name, checksum in (("here", "a" * 64), ("there", "A" * 64), ("here", "b" * 64))
    )
    assert here.tag == there.tag != other.tag
    assert not [name for name, content in here.files.items() if str(tmp_path).encode() in content]


def test_a_recipe_names_each_image_that_it_needs():
    recipe = recipe_of(derive("mine", CLASSIC, {"base": "registry.example/cuda:10.0"}))
    assert recipe.outside_images == ["debian:forky-slim", "registry.example/cuda:10.0"]


def test_a_missing_or_wrong_archive_is_refused_before_any_pull(docker, session, tmp_path, monkeypatch):
    monkeypatch.setattr(base_image, "ensure_base_image", lambda *_: pytest.fail("an image was pulled"))
    (tmp_path / "cut-short.tar.gz").write_bytes(b"half")
    with pytest.raises(FarmError, match=r"needs your own copy of NVIDIA's TensorRT-7\.0\.0\.11"):
        docker.install(CLASSIC, session, "test")
    with pytest.raises(FarmError, match=f"has the SHA-256 {hashlib.sha256(b'half').hexdigest()}"):
        docker.install(with_archive(tmp_path / "cut-short.tar.gz", "0" * 64), session, "test")


def test_a_file_reaches_the_engine_without_being_held_in_memory(docker, session, tmp_path):
    (tmp_path / "large").write_bytes(bytes(32 * MIB))
    (tmp_path / "link").symlink_to("large")
    files = {"Dockerfile": b"FROM scratch\nCOPY archive /\n", "archive": tmp_path / "link"}
    tracemalloc.start()
    try:
        image = build_image(docker.engine, files, session, "test")
        assert tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()
    assert docker.engine.api.inspect_image(image)["Size"] == 32 * MIB
    docker.engine.api.remove_image(image)


def wheel(name, version, code="", script=None):
    content, info = io.BytesIO(), f"{name}-{version}.dist-info"
    with zipfile.ZipFile(content, "w") as files:
        files.writestr(f"{name}/__init__.py", f"__version__ = '{version}'\n{code}")
        files.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        files.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        files.writestr(f"{info}/RECORD", "")
        if script:
            files.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{script} = {name}:main\n")
    return content.getvalue()


@pytest.mark.slow
def test_the_classic_recipe_builds_on_another_base_from_an_archive_laid_out_like_nvidias(docker, session, tmp_path):
    bindings = "import os\nopen(os.environ['LD_LIBRARY_PATH'].split(':')[0] + '/libnvinfer.so.7')\n"
    bindings += "class Logger(int):\n    WARNING = 2\n"
    members = {
        "targets/x86_64-linux-gnu/lib/libnvinfer.so.7": b"",
        "python/tensorrt-7.0.0.11-cp36-none-linux_x86_64.whl": b"",
        "python/tensorrt-7.0.0.11-cp37-none-linux_x86_64.whl": wheel("tensorrt", "7.0.0.11", bindings),
        "uff/uff-0.6.5-py2.py3-none-any.whl": wheel("uff", "0.6.5", script="convert-to-uff"),
        "graphsurgeon/graphsurgeon-0.4.1-py2.py3-none-any.whl": wheel("graphsurgeon", "0.4.1"),
    }
    folder = tmp_path / "TensorRT-7.0.0.11"
    for name, content in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "lib").symlink_to("targets/x86_64-linux-gnu/lib")
    with tarfile.open(tmp_path / "archive.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    toolchain = with_archive(tmp_path / "archive.tar.gz", base="debian:forky-slim")
    # TensorFlow and torch would add 2 GB, and only NVIDIA's own wheels use them.
    toolchain = replace(toolchain, row={**toolchain.row, "packages": "tensorrt_engines/locks/harness.txt"})
    docker.install(toolchain, session, "test")
    assert docker.installed(toolchain)
    docker.engine.api.remove_image(recipe_of(toolchain).tag)


@pytest.mark.parametrize("task", ["selfcheck", "build", "verify"])
def test_tasks_keep_to_the_pythons_of_tensorrt_7s_images(task):
    for name, content in task_code(f"tensorrt_engines.tasks.{task}").files.items():
        ast.parse(content, feature_version=(3, 7))
        if "/nvinfer/" in name:  # 3.6, with no package but TensorRT
            imported = set(re.findall(r"^(?:from|import) (\w+)", content.decode(), re.MULTILINE))
            assert imported <= sys.stdlib_module_names - {"__future__", "dataclasses"}
