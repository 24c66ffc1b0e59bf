import os
import shutil
from fnmatch import fnmatchcase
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

LONG = (
    "test_the_demo_is_built_and_verified",
    "test_the_types",
    "test_kernels_equal_libggml_on_awkward_blocks",
    "test_a_fault_is_told_from_loss_even_in_a_two_bit_file",
    "test_collapse_fails_its_cell_and_no_other",
)
SLOW = (
    "test_a_matrix_spans_two_versions",  # builds an image for a llama.cpp that the native tests run
    "test_a_fault_is_told_from_loss_even_in_a_two_bit_file?native-*",  # the same checks as in Docker
    # Each of these runs in CI in the other runtime.
    "test_the_types?native?",
    "test_adding_a_quant_builds_only_that_one_and_plan_says_so?native?",
    "test_sharded_pickles_give_the_same_file_as_safetensors?docker?",
    "test_an_embedding_model_is_compared_by_cosine?docker?",
    "test_each_weight_is_rounded_once_and_the_shards_load_and_generate?docker?",
    # These are left out only for time.
    "test_an_installed_wheel_*",
    "test_gpt2_keeps_its_float32_*",
    "test_experts_each_have_their_own_importance",
    "test_rows_that_k_quants_cannot_hold_*",
    "test_sound_models_with_common_quirks_pass",
    "test_a_sentencepiece_model_*",
    "test_a_stop_token_that_only_rendering_shows_is_not_missed",
    "test_a_faulty_conversion_is_rejected?swapped_tensors-*",
    "test_a_faulty_conversion_is_rejected?wrong_template-*",
)

pytest_plugins = ["small_models"]
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    if any(fnmatchcase(item.name, pattern) for pattern in SLOW):
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Long tests go first, so that the run does not end on one of them and an idle core."""
    long = [item for item in items if item.get_closest_marker("long") or item.originalname in LONG]
    # Each worker is dealt two tests at the start, so the two runtimes' toolchains are installed side by side.
    docker, native = (
        [item for item in long if item.name.endswith(f"[{runtime}]")][:2] for runtime in ("docker", "native")
    )
    items[:] = dict.fromkeys([*docker, *native, *long, *items])


@pytest.fixture(scope="session")
def docker():
    runtime = DockerRuntime()
    if absence := runtime.absence():
        pytest.skip(f"needs a Docker engine, and {absence}")
    return runtime


@pytest.fixture(scope="session")
def farms(tmp_path_factory):
    """One store for each runtime, so that all tests and workers share conversions and references.

    Each worker exports to a folder of its own. TEST_STORES names a folder that keeps the stores between runs.
    """
    own, base = tmp_path_factory.mktemp("farms"), tmp_path_factory.getbasetemp()
    shared = Path(os.environ.get("TEST_STORES") or (base.parent if base.name.startswith("popen-") else base) / "stores")
    yield {name: Farm(name, own / name, shared.resolve() / name) for name in ("docker", "native")}
    shutil.rmtree(own)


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
