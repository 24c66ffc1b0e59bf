"""What `plan` says of TensorRT cells, on machines that a stand-in nvidia-smi describes. Nothing runs."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm import edit_json, linked_copy, modelfarm
from modelfarm.backends import FORMATS
from modelfarm.backends.base import Switches
from modelfarm.core.errors import UsageError
from modelfarm.core.gpus import Gpu
from modelfarm.core.graph import Step
from modelfarm.driver.job import Job
from modelfarm.matrix.document import Document
from modelfarm.matrix.load import load_matrix
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.sources.lock import Lock
from modelfarm.store.store import Store
from stand_ins.tensorrt.machines import A100, machine
from tensorrt_models import one_layer_bert

T4, OLD_T4 = (Gpu("GPU-0", "Tesla T4", 75, 1 << 34, driver) for driver in (580, 470))
ADA, OLD_ADA = (Gpu("GPU-2", "NVIDIA L4", 89, 1 << 34, driver) for driver in (580, 550))
H100 = Gpu("GPU-1", "NVIDIA H100", 90, 1 << 36, 580)


@pytest.fixture(scope="module")
def tiny_bert(tmp_path_factory):
    return one_layer_bert(tmp_path_factory.mktemp("models") / "bert")


@pytest.fixture(scope="module")
def plan(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")

    def plan(*gpus, model=tiny_bert, accepted=True, **target):
        runtime = DockerRuntime()
        runtime.gpus = lambda: gpus
        data = {
            "models": [model if isinstance(model, dict) else str(model)],
            "targets": [{"format": "tensorrt", "precision": "fp16", **target}],
        }
        matrix = load_matrix(Document("test", folder, data), FORMATS, "docker")
        job = Job(Store(folder / "store"), runtime, folder, accepts_nvidia_licence=accepted)
        (cell,) = job.cells(matrix, [], Lock(None), Switches())
        return cell

    return plan


def step_of(cell, task):
    (step,) = (node for node in cell.nodes() if isinstance(node, Step) and task in node.task.module)
    return step


def test_tensorrt_7_is_refused_on_an_a100_and_no_image_is_wanted_without_a_gpu(tiny_bert, tmp_path):
    matrix = {"models": [str(tiny_bert)], "targets": [{"format": "tensorrt", "precision": "fp16"}]}
    matrix["targets"][0]["toolchain"] = ["tensorrt-7.0-ngc", "tensorrt-8.6"]
    (tmp_path / "m.yaml").write_text(json.dumps(matrix))
    options = ("--json", "--runtime", "docker", "--accept-nvidia-licence", "--store", tmp_path / "store")
    ran = modelfarm("plan", tmp_path / "m.yaml", *options, env=machine(A100))
    old, newer = ran.cells.values()
    assert (ran.status, old["status"], newer["status"]) == (1, "refused", "to build")
    assert "this machine's NVIDIA A100-SXM4-40GB (sm80).\nChoose tensorrt-8.6" in old["error"]
    bare = modelfarm("plan", tmp_path / "m.yaml", *options, env=machine())
    assert {cell["status"] for cell in bare.cells.values()} == {"skipped"}
    assert not [name for name in bare.json["toolchains_to_install"] if name.startswith("tensorrt")]
    assert {step["toolchain"] for step in bare.json["steps"] if step["runs"]} >= {"torch-1.4", "optimum-0.1"}


@pytest.mark.parametrize(
    ("gpus", "target", "cause", "remedy"),
    [
        ([OLD_T4], {"toolchain": "tensorrt-11.1"}, "driver 580 or later", "Choose tensorrt-7.0-ngc"),
        ([H100], {}, "does not support this machine's NVIDIA H100", "Choose tensorrt-11.1"),
        ([], {"toolchain": "tensorrt-10.11", "gpu": "V100"}, "does not support sm70", "Choose tensorrt-8.6"),
        ([], {"toolchain": "tensorrt-8.6", "opset": 18}, "opsets up to 17, not 18", "Choose tensorrt-10.11"),
        ([], {"toolchain": "tensorrt-7.0", "opset": 14}, "opsets up to 11, not 14", "Choose tensorrt-8.6"),
        ([T4], {}, "no float32 matrix products on sm75", "Choose tensorrt-11.1"),
        ([], {"opset": 9}, "writes opsets 14 to 20", "Choose one of those"),
        ([], {"shapes": {"sequence_length": 600}}, "it has 512 positions", "Give smaller sizes"),
    ],
)
def test_what_cannot_work_is_refused(plan, gpus, target, cause, remedy):
    cell = plan(*gpus, **target)
    said, then = cell.error.splitlines()
    assert cause in said and then.startswith(remedy) and not cell.skipped


def test_a_decoder_is_refused_on_tensorrt_7_and_must_start_from_an_empty_cache(plan, tiny):
    assert "no exporter writes this model so.\nChoose tensorrt-8.6" in plan(model=tiny, toolchain="tensorrt-7.0").error
    assert "empty cache" in plan(model=tiny, shapes={"past_sequence_length": 64}).error


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({"precision": "int8"}, "calibrated scales"),
        ({"gpu": "sm8"}, "not a known GPU"),
        ({"workspace": "lots"}, "not a size"),
        ({"shapes": {"batchsize": 1}}, "batch_size"),
        ({"shapes": {"batch_size": [8, 4, 1]}}, "in that order"),
        ({"shapes": {"batch_size": [1, 8]}}, "smallest, usual, largest"),
        ({"shapes": {"batch_size": 0}}, "out of range"),
        ({"shapes": "128"}, "maps axes to sizes"),
    ],
)
def test_mistakes_in_a_target_are_named(plan, target, words):
    with pytest.raises(UsageError, match=words):
        plan(**target)


@pytest.mark.parametrize(
    ("toolchain", "exporter", "opset", "graph"),
    [
        ("tensorrt-7.0-ngc", "torch-1.4", 11, "export"),
        ("tensorrt-8.6", "optimum-0.1", 17, "export"),
        ("tensorrt-11.1", "optimum-0.1", 18, "narrow"),
        ("tensorrt-rtx-1.7", "optimum-0.1", 18, "narrow"),
    ],
)
def test_the_graph_suits_its_reader(plan, toolchain, exporter, opset, graph):
    cell = plan(ADA if "rtx" in toolchain else T4, toolchain=toolchain)
    export = step_of(cell, "tasks.export")
    assert (export.toolchain.name, export.params["opset"]) == (exporter, opset)
    assert f"tasks.{graph}" in cell.artifact.inputs["graph"].task.module


def test_pytorch_is_timed_on_the_engines_gpu_where_its_driver_allows(plan):
    timing, run = (step_of(plan(H100, ADA), task) for task in ("timing", "tensorrt_engines.tasks.verify"))
    others = [H100, Gpu("GPU-3", "NVIDIA L40S", 89, 1 << 36, 580), ADA]
    assert (timing.toolchain.name, timing.params["precision"]) == ("torch-cuda", "fp16")
    assert timing.gpus.choose(others) == run.gpus.choose(others) == (ADA,)
    assert step_of(plan(OLD_T4, toolchain="tensorrt-7.0-ngc"), "timing").toolchain.name == "reference"


def test_an_rtx_engine_is_built_but_not_run_under_an_old_driver(plan):
    cell = plan(OLD_ADA)
    assert not cell.error and not cell.blocked and "driver 580 or later" in cell.not_run


def test_cells_wait_for_the_licence_for_a_gpus_name_and_for_the_archive(plan):
    assert "--accept-nvidia-licence" in next(iter(plan(gpu="sm86", accepted=False).blocked.values()))
    assert "Name one" in next(iter(plan().blocked.values()))
    classic = plan(T4, toolchain="tensorrt-7.0")
    assert classic.skipped and "`archive` and `archive_sha256`" in classic.error


def test_a_model_with_code_of_its_own_is_not_given_the_lasting_timing_cache(plan, tiny_bert, tmp_path):
    folder = linked_copy(tiny_bert, tmp_path / "own")
    (folder / "modeling_own.py").write_text("")
    edit_json(folder / "config.json", lambda config: config.update(auto_map={"AutoModel": "modeling_own.Own"}))
    own = plan(T4, model={"source": str(folder), "trust_remote_code": True}, toolchain="tensorrt-8.6")
    assert plan(T4, toolchain="tensorrt-8.6").artifact.task.trusted and not own.artifact.task.trusted


@given(st.lists(st.integers(1, 512), min_size=3, max_size=3).map(sorted))
def test_any_ordered_range_within_the_model_reaches_the_profile_and_the_name(plan, sizes):
    cell = plan(gpu="sm86", shapes={"sequence_length": sizes, "height": 64})
    assert step_of(cell, "profile").params["sizes"] == {"batch_size": [1, 1, 8], "sequence_length": sizes}
    assert f"sequence{sizes[0]}" in cell.id
