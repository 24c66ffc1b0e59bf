"""TensorRT-LLM's steps in real containers, on stand-ins for NVIDIA's programs, and ModelOpt itself."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import yaml
from google.protobuf import text_format
from random_model import write_random_model
from tritonclient.grpc.model_config_pb2 import ModelConfig

from farm import ROOT, SMOL, edit_tensors, manifest, modelfarm
from modelfarm.backends import FORMATS
from modelfarm.backends.base import Switches
from modelfarm.core.gpus import Gpu
from modelfarm.core.keys import digest_of
from modelfarm.core.units import GIB
from modelfarm.driver.build import build
from modelfarm.driver.job import Job
from modelfarm.matrix.document import Document
from modelfarm.matrix.load import load_matrix
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.sources.lock import Lock
from modelfarm.store.store import Store
from modelfarm.toolchains.recipe import recipe_of
from modelfarm.toolchains.table import shipped_toolchains
from stand_ins.tensorrt.machines import A100, machine

sys.path.append(str(ROOT / "tests/stand_ins/trtllm"))
from stand_in_image import MODELS, backend_files, image_files, library_files


class WithPretendedGpus(DockerRuntime):
    """The driver schedules and leases them, and the engine is never asked for one."""

    def gpus(self):
        return [Gpu(f"GPU-stand-in-{os.getpid()}-{index}", "stand-in", 90, 80 * GIB, 590) for index in range(2)]

    def execute(self, launch, folder, session):
        return super().execute(replace(launch, resources=replace(launch.resources, gpus=())), folder, session)


def archive(files, prefix):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name if name == "Dockerfile" else f"{prefix}/{name}")
            entry.size, entry.mode = len(text.encode()), 0o755
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def stand_in_image(docker, version):
    modelfarm("images", "build", "reference", "--runtime", "docker").ok()
    files = image_files(version)
    files["Dockerfile"] = f"FROM {recipe_of(shipped_toolchains()['reference']).tag}\nCOPY root /\n"
    tag = f"modelfarm-tests/triton:{version}-{digest_of(files)[:12]}"
    if not docker.engine.image_id(tag):
        context = io.BytesIO(archive(files, "root"))
        log = list(docker.engine.api.build(fileobj=context, custom_context=True, encoding="gzip", tag=tag, rm=True))
        assert docker.engine.image_id(tag), log
    return tag


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    """A host with the sources that 24.04 pins."""
    folder, pins = tmp_path_factory.mktemp("archives"), shipped_toolchains()["triton-24.04"].row["scripts"]
    for repository, commit, files in (
        ("triton-inference-server/tensorrtllm_backend", pins["backend"], backend_files("0.9.0")),
        ("NVIDIA/TensorRT-LLM", pins["library"], library_files("0.9.0")),
    ):
        (folder / repository / "archive").mkdir(parents=True)
        (folder / repository / f"archive/{commit}.tar.gz").write_bytes(archive(files, commit))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def model(smol, tmp_path_factory):
    """Its matrices are made four times larger. Otherwise it would repeat its last token, whatever they hold."""

    def enlarge(tensors):
        for name, (dtype, shape, data) in tensors.items():
            if name.endswith("_proj.weight"):
                tensors[name] = dtype, shape, (np.frombuffer(data, np.uint16) + (2 << 7)).tobytes()

    folder = write_random_model(tmp_path_factory.mktemp("trtllm") / "narrow", smol, layers=1, width=128, hidden=256)
    edit_tensors(folder, enlarge)
    return folder


@pytest.fixture(scope="module")
def on_stand_in(docker, archives, model, farms, tmp_path_factory):
    """Builds a target on a stand-in for that Triton image."""
    out, passing_images = tmp_path_factory.mktemp("engines"), set()

    def run(release, wheel=None, fault=None, verify=True, **target):
        row = shipped_toolchains()[f"triton-{release}"].row
        own = {"extends": f"triton-{release}", "base": stand_in_image(docker, wheel or row["expects"]["tensorrt_llm"])}
        own |= {"repository": archives} if "scripts" in row else {}
        own |= {"env": {"STAND_IN_FAULT": fault}} if fault else {}
        name = fault or f"like-{release}"
        targets = [{"format": "trtllm", "toolchain": name, **target}]
        data = {"models": [str(model)], "toolchains": {name: own}, "targets": targets, "accept_nvidia_licence": True}
        matrix = load_matrix(Document("test", ROOT, data), FORMATS, "docker")
        passing_images.update([recipe_of(matrix.toolchains[name]).tag] if "scripts" in row else [])
        job = Job(Store(farms["docker"].store), WithPretendedGpus(), out)
        results = build(job, job.cells(matrix, [], Lock(None), Switches(verify)))
        return results, [step.label.split(": ")[1].split(" (")[0] for step in job.ledger.built]

    yield run
    for tag in passing_images:  # their recipes name this run's port
        with suppress(OSError):
            docker.engine.api.remove_image(tag)


def configs(folder):
    paths = {name: folder / "model_repository" / name / "config.pbtxt" for name in MODELS}
    assert not any("${" in path.read_text() for path in paths.values())
    assert all(any(path.with_name("1").iterdir()) for path in paths.values())
    return {name: text_format.Parse(path.read_text(), ModelConfig()) for name, path in paths.items()}


# Downloading the scripts adds five image layers, which takes minutes on some engines.
@pytest.mark.parametrize("release", ["26.04", pytest.param("24.04", marks=pytest.mark.slow)])
def test_a_release_builds_verifies_and_compares_two_precisions(on_stand_in, release):
    options = {"precision": ["fp16", "int8"], "prompt": "#write a quick sort algorithm", "max_output_len": 8}
    (fp16, int8), ran = on_stand_in(release, **options)
    assert not fp16.error and not int8.error, fp16.error or int8.error
    assert ran.count("build fp16-out8") == 1
    assert fp16.manifest["verdict"]["metrics"]["regret"] < 0.001 and fp16.manifest["verdict"]["sample"]
    assert 0.8 < int8.manifest["verdict"]["metrics"]["top1_beside_fp16"] <= 1
    engine = Path("model_repository/tensorrt_llm/1/rank0.engine")
    assert (int8.folder / engine).stat().st_size < (fp16.folder / engine).stat().st_size

    (service,) = yaml.safe_load((int8.folder / "compose.yaml").read_bytes())["services"].values()
    recipe = recipe_of(int8.cell.toolchain)
    assert service["image"] == recipe.tag == int8.manifest["artifact"]["serving"]["image"]
    assert (int8.folder / service["build"] / "Dockerfile").read_text() == recipe.dockerfile
    outside, inside, _ = service["volumes"][0].split(":")
    parsed = configs(int8.folder)
    for name, key, file in (
        ("tensorrt_llm", "gpt_model_path", "rank0.engine"),
        ("preprocessing", "tokenizer_dir", "tokenizer.json"),
    ):
        assert (int8.folder / parsed[name].parameters[key].string_value.replace(inside, outside) / file).is_file()

    _, ran = on_stand_in(release, verify=False, **options | {"precision": "fp16", "max_input_len": 300})
    assert "build fp16-in300-out8" in ran and not any(step.startswith("convert") for step in ran)


@pytest.mark.slow
def test_26_04_calibrates_and_runs_on_two_ranks(on_stand_in):
    (result,), _ = on_stand_in("26.04", precision="fp8", tensor_parallel=2, baseline=False)
    assert not result.error, result.error
    assert result.manifest["verdict"]["metrics"]["top1"] > 0.8
    assert configs(result.folder)["tensorrt_llm"].backend == "tensorrtllm"
    assert len(list(result.folder.rglob("*.engine"))) == result.manifest["artifact"]["serving"]["gpus"] == 2
    if compose := shutil.which("docker-compose"):
        shown = subprocess.run([compose, "config"], cwd=result.folder, capture_output=True, text=True, check=True)
        assert shown.stdout.count("- tritonserver") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "precision", "message"),
    [("ignores-quantization", "int8", "in 8 bits"), ("swaps-gate", "fp16", "unquantized, it should be under")],
)
def test_a_quiet_fault_of_the_converter_fails_the_cell(on_stand_in, fault, precision, message):
    (result,), _ = on_stand_in("26.04", fault=fault, precision=precision, baseline=False)
    assert result.status == "failed" and message in result.error and not result.folder


@pytest.mark.slow
def test_an_image_whose_wheel_is_not_the_scripts_is_not_used(on_stand_in):
    (result,), _ = on_stand_in("24.04", wheel="1.2.1", precision="fp16")
    assert "its scripts are TensorRT-LLM 0.9.0's, and its wheel is 1.2.1" in result.error


def test_gpu_check_lists_what_fits_the_gpu_and_its_driver():
    def listed(*gpus):
        env = machine(*gpus, driver="550.54.15")
        return modelfarm("--list", env=env, program=(sys.executable, ROOT / "scripts/gpu_check.py"))

    cells = [line.split()[:2] for line in listed(A100).ok().out.splitlines()]
    assert ["triton-24.04", "fp16,"] in cells and ["triton-25.10", "fp16,"] in cells
    assert ["tensorrt-10.11", "fp16"] in cells
    assert not {"triton-26.04", "tensorrt-7.0-ngc", "tensorrt-11.1"} & {name for name, _ in cells}
    assert (none := listed()).status == 1 and "no GPU" in none.err


def quantized(farm, model, precision):
    ran = farm("convert", model, "--to", f"trtllm:{precision}", "--toolchain", "trtllm-1.3").ok()
    return {cell["precision"]: cell for cell in ran.cells.values()}


def test_modelopt_makes_an_awq_checkpoint_that_decodes_to_the_original(farms, model):
    cell = quantized(farms["native"], model, "awq")["int4-awq"]
    assert 0 < cell["metrics"]["kl"] < 0.02
    config = json.loads(Path(cell["path"], "checkpoint/config.json").read_bytes())
    assert config["rope_theta"] == 100000 and config["quantization_config"]["quant_algo"] == "W4A16_AWQ"
    assert manifest(cell)["artifact"]["serving"]["command"][:2] == ["trtllm-serve", "/models"]


@pytest.mark.slow
def test_modelopt_quantizes_a_trained_model(farms):
    cells = quantized(farms["native"], SMOL, "fp8,awq")
    assert cells["fp8"]["metrics"]["kl"] < 0.05 and cells["int4-awq"]["metrics"]["kl"] < 0.4
    assert cells["int4-awq"]["size"] < cells["fp8"]["size"]


@pytest.mark.slow
def test_modelopt_runs_in_its_image(docker, farms, model):
    assert 0 < quantized(farms["docker"], model, "fp8")["fp8"]["metrics"]["kl"] < 0.02
