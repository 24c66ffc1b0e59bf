"""The main job, on a real model, through each interface."""

import json
import os
import shutil
import subprocess

import pytest
import uv

from farm import CPUS, ROOT, SMOL, checksums, manifest, modelfarm

DEMO = ROOT / "matrices/demo.yaml"
Q8, Q4 = (f"SmolLM2-135M-Instruct/gguf-{precision}" for precision in ("Q8_0", "Q4_K_M"))
OTHER_CORES = ("--cpus", 2 if CPUS == 1 else 1)
NOTHING_ANSWERS = {"HF_ENDPOINT": "http://127.0.0.1:9", "DOCKER_HOST": "tcp://127.0.0.1:9"}


@pytest.fixture(scope="module")
def demo(farm, smol):
    return farm("build", DEMO).ok()


def test_the_demo_is_built_and_verified(demo):
    q8, q4 = demo.cells[Q8], demo.cells[Q4]
    assert (q8["verdict"], q4["verdict"]) == ("verified", "verified")
    assert 0 < q8["metrics"]["kl"] < 0.01 < q4["metrics"]["kl"] < 0.1
    assert (round(q8["bits_per_weight"], 1), round(q4["bits_per_weight"], 1)) == (8.5, 6.2)
    assert sorted(os.listdir(q4["path"])) == ["SHA256SUMS", "SmolLM2-135M-Instruct-Q4_K_M.gguf", "manifest.json"]
    subprocess.run(["sha256sum", "--check", "SHA256SUMS"], cwd=q4["path"], check=True)


def test_the_manifest_says_how_the_file_was_made(demo, farm):
    made = manifest(demo.cells[Q4])
    steps = {step["label"].partition(": ")[2]: step for step in made["steps"]}
    assert [made["source"]["commit"]] == list(json.loads(DEMO.with_suffix(".lock").read_bytes())["models"].values())
    assert list(steps) == ["convert", "imatrix", "write Q4_K_M", "reference", "verify conversion", "verify Q4_K_M"]
    assert steps["convert"]["commands"][0][2:4] == ["--outtype", "bf16"]
    assert steps["reference"]["versions"]["transformers"] == "5.12.1"
    assert all(step["seconds"] and step["peak_memory"]["resident"] for step in steps.values())
    assert {toolchain["runtime"] for toolchain in made["toolchains"].values()} == {farm.runtime}
    assert made["artifact"]["imatrix_coverage"] == 1
    assert {check["name"] for check in made["verdict"]["checks"]} == {
        *("tokenizer", "chat template", "generation", "end of reply", "predictions", "metadata", "tensors")
    }
    assert "Paris" in made["verdict"]["sample"]


def test_a_second_run_needs_no_network_and_no_engine(demo, farm):
    again = farm("build", DEMO, env=NOTHING_ANSWERS).ok()
    assert [cell["status"] for cell in again.cells.values()] == ["cached", "cached"]
    assert checksums(again) == checksums(demo)


def test_adding_a_quant_builds_only_that_one_and_plan_says_so(demo, farm, tmp_path):
    (matrix := tmp_path / "demo.yaml").write_text(DEMO.read_text().replace("Q4_K_M", "Q4_K_M, Q5_K_S"))
    shutil.copy(DEMO.with_suffix(".lock"), tmp_path)
    new = ["SmolLM2-135M-Instruct: write Q5_K_S", "SmolLM2-135M-Instruct: verify Q5_K_S"]
    planned = {step["label"]: step["reason"] for step in farm("plan", matrix).ok().json["steps"] if not step["cached"]}
    assert planned == dict.fromkeys(new, "never built")
    assert farm("build", matrix).ok().started == new


@pytest.mark.slow  # the wheel's test does the same in one runtime
def test_a_clean_store_with_other_cores_gives_the_same_bytes(demo, farm, tmp_path):
    ran = farm(
        "build", DEMO, "--no-verify", *OTHER_CORES, "--store", tmp_path / "store", "--out", tmp_path / "out"
    ).ok()
    assert checksums(ran) == checksums(demo)


def test_a_users_limit_fails_only_the_cell_past_it(demo, farm, tmp_path):
    (matrix := tmp_path / "demo.yaml").write_text(DEMO.read_text().replace("gguf,", "gguf, max_kl: 0.01,"))
    shutil.copy(DEMO.with_suffix(".lock"), tmp_path)
    ran = farm("build", matrix, "--out", tmp_path / "out")
    assert (ran.status, ran.started, ran.cells[Q8]["status"]) == (1, [], "cached")
    assert "past `max_kl: 0.01`" in ran.cells[Q4]["error"]
    assert os.listdir(tmp_path / "out/SmolLM2-135M-Instruct") == ["gguf-Q8_0"]


@pytest.mark.long
def test_an_installed_wheel_with_a_clean_store_and_other_cores_gives_the_same_bytes(any_farm, smol, tmp_path):
    for arguments in (
        ["build", "--wheel", ROOT, "-o", "."],
        ["venv"],
        ["pip", "install", "--find-links", ".", "modelfarm==0.1.0"],
    ):
        subprocess.run(
            [uv.find_uv_bin(), "-q", *arguments], cwd=tmp_path, check=True, env={**os.environ, "VIRTUAL_ENV": ".venv"}
        )
    expected = checksums(any_farm("build", DEMO).ok())
    options = {"cwd": tmp_path, "program": [tmp_path / ".venv/bin/modelfarm"]}
    revision = manifest(any_farm("build", DEMO).cells[Q8])["source"]["commit"]
    places = ("--store", "store", "--out", "out", "--revision", revision, *OTHER_CORES)
    ran = any_farm("convert", SMOL, "--to", "gguf:q8_0,q4_k_m", "--no-verify", *places, **options).ok()
    assert checksums(ran) == expected
    assert manifest(ran.cells[Q4])["verdict"]["status"] == "unverified"


@pytest.mark.long
def test_compose_gives_the_same_result_in_a_volume_of_the_callers(docker, farms, tiny, tmp_path):
    plugin = subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0
    if not plugin and not shutil.which("docker-compose"):
        pytest.skip("needs Docker Compose")
    checkout, project = tmp_path / "checkout", f"modelfarm-test-{os.getpid()}"
    for folder in (ROOT / "builder", ROOT / "images", tiny):
        shutil.copytree(folder, checkout / folder.name)
    for name in ("compose.yaml", "Dockerfile", ".dockerignore"):
        shutil.copy(ROOT / name, checkout)
    (checkout / "m.yaml").write_text("models: ./tiny\ntargets: {format: gguf, precision: Q8_0}")
    (expected,) = checksums(farms["docker"]("build", checkout / "m.yaml").ok()).values()
    modelfarm("images", "base", "--store", farms["docker"].store).ok()
    os.chown(checkout, user := os.getuid() or 4321, -1)  # root stands in for an ordinary user

    def compose(*arguments):
        command = [*(["docker", "compose"] if plugin else ["docker-compose"]), "--project-name", project, *arguments]
        env = {**os.environ, "MODELFARM_VOLUME": project, "MATRIX": "m.yaml"}
        done = subprocess.run(command, cwd=checkout, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    try:
        assert "1 built" in compose("up", "--build", "--exit-code-from", "builder")
        script = f"sha256sum /artifacts/*/*/*.gguf; find /artifacts /farm ! -uid {user}"
        printed = compose("run", "--rm", "-T", "--entrypoint", "sh", "builder", "-c", script)
        assert printed.split() == [expected, "/artifacts/tiny/gguf-Q8_0/tiny-Q8_0.gguf"]
    finally:
        compose("down", "--volumes", "--rmi", "local")
