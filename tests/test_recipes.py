import ast
import os
import re
import shlex

import pytest

from farm import ROOT, modelfarm
from modelfarm.core.paths import IMAGES
from modelfarm.toolchains.recipe import recipe_of
from modelfarm.toolchains.table import derive, shipped_toolchains
from modelfarm.toolchains.task_code import task_code

WITH_IMAGES = [name for name, toolchain in shipped_toolchains().items() if "docker" in toolchain.row["runtimes"]]


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rendered")
    modelfarm("images", "render", "--out", folder).ok()
    return folder


@pytest.mark.parametrize("name", WITH_IMAGES)
def test_dockerfiles_equal_their_golden_files(rendered, name):
    text, golden = (rendered / name / "Dockerfile").read_text(), ROOT / f"tests/golden/{name}.Dockerfile"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(text)
    assert text == golden.read_text()


@pytest.mark.parametrize("name", WITH_IMAGES)
def test_a_rendered_folder_is_complete_and_suits_the_classic_builder(rendered, name):
    text = (rendered / name / "Dockerfile").read_text()
    assert not re.search(r"--mount|--link|--chmod|<<", text)
    for sources in re.findall(r"^COPY (?!--from)(.+) \S+$", text, re.MULTILINE):
        assert all(any((rendered / name).glob(pattern)) for pattern in sources.split())


def test_site_settings_do_not_change_a_tag():
    listing = ("images", "list", "--json", "--runtime", "docker")
    mirrored = modelfarm(*listing, env={"MODELFARM_DEBIAN_MIRROR": "http://127.0.0.1:9/debian"})
    assert mirrored.ok().json == modelfarm(*listing).json


def test_a_forks_address_stays_one_word_and_changes_the_tag():
    upstream, address = shipped_toolchains()["llamacpp-git"], "https://example.invalid/$(id);'`id`"
    fork = recipe_of(derive("fork", upstream, {"repository": address}))
    assert address in shlex.split(next(line for line in fork.dockerfile.splitlines() if " fetch " in line)[:-1])
    assert fork.tag != recipe_of(upstream).tag


def test_a_tasks_key_covers_what_it_imports_and_no_other_task():
    files = set(task_code("llamacpp.tasks.quantize").files)
    assert {path.relative_to(IMAGES).as_posix() for path in IMAGES.glob("llamacpp/tasks/kernels/*.py")} <= files
    assert {"harness/__main__.py", "harness/watch.py", "llamacpp/tasks/tools.py"} <= files
    assert not {"llamacpp/tasks/verify.py", "llamacpp/tasks/convert.py"} & files


def test_the_harness_parses_as_python_3_7_and_no_task_imports_the_builder():
    for path in IMAGES.rglob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 7) if path.parent.name == "harness" else (3, 10))
        assert not re.search(r"(from|import) modelfarm", path.read_text())
