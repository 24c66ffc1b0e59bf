"""TensorRT-RTX builds real engines here. All that needs a GPU runs on a stand-in, and proves nothing about one."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from farm import ROOT, SMOL, manifest, modelfarm
from modelfarm.backends import FORMATS
from modelfarm.backends.base import Switches
from modelfarm.core.gpus import Gpu
from modelfarm.core.paths import home
from modelfarm.driver.build import build
from modelfarm.matrix.document import Document
from modelfarm.matrix.load import load_matrix
from modelfarm.sources.lock import Lock
from modelfarm.toolchains.table import shipped_toolchains
from stand_ins.tensorrt.machines import RTX_4090, STAND_INS, machine
from tensorrt_models import one_layer_bert

ACCEPT = "--accept-nvidia-licence"
# One opset that every version from 8.6 reads, so that the tests share one export.
SMALL = {"opset": 17, "shapes": {"batch_size": [1, 2, 3], "sequence_length": [1, 16, 80]}, "time_pytorch_on": "cpu"}


@pytest.fixture(scope="module")
def tiny_bert(tmp_path_factory):
    return one_layer_bert(tmp_path_factory.mktemp("models") / "bert")


def matrix_file(folder, model, **target):
    targets = [{"format": "tensorrt", "precision": "fp16", **SMALL, **target}]
    (folder / "matrix.yaml").write_text(json.dumps({"models": [str(model)], "targets": targets}))
    return folder / "matrix.yaml"


def described(folder):
    return json.loads(Path(folder, "engines.json").read_bytes())


@pytest.fixture
def on_stand_in(farms, tmp_path):
    """Builds one cell on a T4 that is not there, with a shipped row whose TensorRT is the stand-in."""
    gpu, onnx = Gpu(f"GPU-{tmp_path.name}", "Tesla T4", 75, 1 << 34, 580), shipped_toolchains()["optimum-0.1"].row

    def run(model, toolchain, fault="", **target):
        data = {"models": [str(model)], "targets": [{"format": "tensorrt", "toolchain": toolchain, **target}]}
        matrix = load_matrix(Document("test", ROOT, data), FORMATS, "native")
        (request,) = matrix.requests
        row = request.toolchain.row
        env = {"PYTHONPATH": str(STAND_INS / "python"), "STAND_IN_TENSORRT": row["expects"]["tensorrt"]}
        native = {"runtimes": ["native"], "python_lock": onnx["python_lock"], "pypi": onnx["pypi"]}
        stand_in = replace(request.toolchain, row={**row, **native, "env": {**env, "STAND_IN_FAULT": fault}})
        job = replace(farms["native"].job(tmp_path / "out"), accepts_nvidia_licence=True)
        job.runtime.gpus = lambda: (gpu,)
        cells = job.cells(replace(matrix, requests=[replace(request, toolchain=stand_in)]), [], Lock(None), Switches())
        (result,) = build(job, cells)
        return result

    run.timing_caches = lambda: list(home().glob(f"compiled/*/{gpu.uuid}.timings"))
    yield run
    for path in [*run.timing_caches(), home() / "gpus" / gpu.uuid]:
        path.unlink(missing_ok=True)


def stand_in_engine(result):
    assert not result.error, result.error
    return pickle.loads((result.folder / "model.engine").read_bytes())


@pytest.mark.parametrize("runtime", ["native", pytest.param("docker", marks=pytest.mark.slow)])
def test_tensorrt_rtx_builds_an_engine_for_each_named_gpu_without_one(request, farms, runtime, tiny_bert, tmp_path):
    if runtime == "docker":
        request.getfixturevalue("docker")
    arguments = ("build", matrix_file(tmp_path, tiny_bert, gpu=["sm86", "RTX 4090"]), "--out", tmp_path / "out")
    ran = farms[runtime](*arguments, ACCEPT, env=machine()).ok()
    keys = set()
    for cell, architecture in zip(ran.cells.values(), (86, 89), strict=True):
        (step,) = (step for step in manifest(cell)["steps"] if step["task"].endswith("tasks.build"))
        keys.add(step["key"])
        assert (step["params"]["tensorrt"], step["params"]["architecture"]) == ("1.7.1.116", architecture)
        assert manifest(cell)["artifact"]["tensorrt"] == step["versions"]["tensorrt"] == "1.7.1.116"
        assert cell["verdict"] == "built, not run" and not cell["metrics"]
        ids = described(cell["path"])["engines"]["model.engine"]["inputs"]["input_ids"]
        assert ids == {"type": "INT64", "min": [1, 1], "opt": [2, 16], "max": [3, 80]}
        # The 13.7 million weights, in two bytes each.
        assert 27e6 < Path(cell["path"], "model.engine").stat().st_size < 33e6
        assert Path(cell["path"], "tokenizer.json").exists()
    assert len(keys) == 2
    assert not farms[runtime](*arguments, ACCEPT, env=machine()).ok().started


def test_a_real_engine_that_cannot_run_on_the_listed_gpu_fails_its_cell(farms, tiny_bert, tmp_path):
    ran = farms["native"]("build", matrix_file(tmp_path, tiny_bert), ACCEPT, env=machine(RTX_4090))
    (cell,) = ran.cells.values()
    assert cell["status"] == "failed" and ": run tensorrt-fp16" in cell["error"] and not cell["path"]


@pytest.mark.parametrize(
    ("target", "options", "reason"),
    [
        ({"toolchain": "tensorrt-11.1"}, [ACCEPT], "needs an NVIDIA GPU, and this machine has none"),
        ({"gpu": "sm120"}, [], ACCEPT),
    ],
)
def test_without_a_gpu_or_the_licence_only_the_cpu_steps_run(farms, tiny_bert, tmp_path, target, options, reason):
    matrix = matrix_file(tmp_path, tiny_bert, shapes={"batch_size": 5 + len(options)}, **target)
    ran = farms["native"]("build", matrix, *options, env=machine())
    (cell,) = ran.cells.values()
    assert (ran.status, cell["status"]) == (1, "skipped") and reason in cell["error"]
    assert any("read shapes" in label for label in ran.started)
    assert not [label for label in ran.started if label.startswith(("toolchain tensorrt", "bert: build"))]


@pytest.mark.parametrize(
    ("toolchain", "flags", "integers"),
    [
        ("tensorrt-7.0-ngc", {"FP16"}, "INT32"),
        ("tensorrt-8.6", {"FP16"}, "INT32"),
        ("tensorrt-10.11", set(), "INT64"),
        ("tensorrt-11.1", set(), "INT64"),
    ],
)
def test_each_versions_calls_build_run_and_time_an_engine(on_stand_in, tiny_bert, toolchain, flags, integers):
    opset = {"opset": 11} if "7.0" in toolchain else {}
    result = on_stand_in(tiny_bert, toolchain, precision="fp16", workspace="3G", **SMALL | opset)
    engine, verdict = stand_in_engine(result), result.manifest["verdict"]
    assert (engine["flags"], engine["workspace"]) == (flags, 3 << 30)
    assert described(result.folder)["engines"]["model.engine"]["inputs"]["input_ids"]["type"] == integers
    assert verdict["status"] == "verified"
    assert [check["name"].partition(" at ")[2] for check in verdict["checks"][-3:]] == [
        "1x1",
        "2x16 padded",
        "3x80 padded",
    ]
    for shape in ("_smallest", "", "_largest"):
        assert verdict["metrics"][f"latency_ms{shape}"] > 0 and verdict["metrics"][f"pytorch_latency_ms{shape}"] > 0
    assert "on Tesla T4, and PyTorch in float32 on" in verdict["notes"][-1]


def test_an_engine_that_ignores_padding_fails_its_cell(on_stand_in, tiny_bert):
    result = on_stand_in(tiny_bert, "tensorrt-11.1", fault="mask", precision="fp16", **SMALL)
    assert result.status == "failed" and "at 3x80 padded" in result.error and "at 1x1" not in result.error


def test_the_timing_cache_lasts_survives_damage_and_enters_no_key(on_stand_in, tiny_bert):
    def built(workspace):
        return on_stand_in(tiny_bert, "tensorrt-8.6", precision="fp32", workspace=workspace, **SMALL)

    assert [stand_in_engine(built(size))["timed_before"] for size in ("1G", "2G")] == [0, 1]
    (cache,) = on_stand_in.timing_caches()
    cache.write_bytes(b"damaged")
    assert built("1G").status == "cached"
    assert stand_in_engine(built("4G"))["timed_before"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("model", [SMOL, "google-t5/t5-small", "microsoft/resnet-50"])
def test_decoders_encoder_decoders_and_vision_models(farms, on_stand_in, model, tmp_path):
    options = ("--to", "tensorrt:fp16", "--gpu", "sm89", "--out", tmp_path / "real", ACCEPT)
    (real,) = farms["native"]("convert", model, *options, env=machine()).ok().cells.values()
    assert len(described(real["path"])["engines"]) == (3 if "t5" in model else 1)
    shapes = {"batch_size": [1, 2, 2], "sequence_length": [1, 8, 24], "past_sequence_length": [0, 5, 60]}
    shapes["decoder_sequence_length"] = [1, 4, 30]
    result = on_stand_in(model, "tensorrt-11.1", precision="fp16", shapes=shapes, time_pytorch_on="cpu")
    assert not result.error and result.manifest["verdict"]["status"] == "verified"


@pytest.mark.slow
def test_one_matrix_builds_bert_everywhere_from_one_download_and_one_reference(tmp_path):
    matrix = shutil.copy(ROOT / "matrices/bert-everywhere.yaml", tmp_path)
    places = ("--runtime", "native", "--store", tmp_path / "store", "--out", tmp_path / "out")
    ran = modelfarm("build", matrix, *places, "--json", ACCEPT, env=machine()).ok()
    assert [cell["verdict"] for cell in ran.cells.values()] == [*["verified"] * 5, *["built, not run"] * 2]
    assert [sum(word in label for label in ran.started) for word in ("download", "reference")] == [1, 1]
    shutil.rmtree(tmp_path)
