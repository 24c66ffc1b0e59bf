import os
import shutil
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
os.environ.setdefault("HF_ENDPOINT", "https://huggingface.co")

import pytest
from huggingface_hub import snapshot_download
from hypothesis import settings
from random_model import write_random_model

from farm import SMOL, Farm
from modelfarm.core.paths import IMAGES
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.toolchains import task_code

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def docker():
    runtime = DockerRuntime()
    if absence := runtime.absence():
        pytest.skip(f"needs a Docker engine, and {absence}")
    return runtime


@pytest.fixture(scope="session")
def farms(tmp_path_factory):
    """One store for each runtime, so that the tests share conversions and references."""
    folder = tmp_path_factory.mktemp("farms")
    yield {name: Farm(name, folder / name) for name in ("docker", "native")}
    shutil.rmtree(folder)


@pytest.fixture(scope="session", params=["docker", "native"])
def farm(request, farms):
    if request.param == "docker":
        request.getfixturevalue("docker")
    return farms[request.param]


@pytest.fixture(scope="session")
def any_farm(farms):
    """For behaviour that does not depend on the runtime."""
    return farms["native" if DockerRuntime().absence() else "docker"]


@pytest.fixture(scope="session")
def smol():
    return Path(snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "README.md", "model.safetensors"]))


@pytest.fixture(scope="session")
def tiny(smol, tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("models") / "tiny", smol, layers=2, width=256, hidden=512)


@pytest.fixture(scope="session", autouse=True)
def tasks_of_the_tests(tmp_path_factory):
    """Lets tests in this process run the tasks in tests/in_toolchain as steps."""
    images = shutil.copytree(IMAGES, tmp_path_factory.mktemp("images") / "images")
    shutil.copytree(Path(__file__).parent / "in_toolchain", images / "in_toolchain")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(task_code, "IMAGES", images)
        yield
