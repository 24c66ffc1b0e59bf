"""A cluster on loopback. Its GPUs are stand-ins, which show where a step goes and nothing else."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from cluster_rig import Rig, hosts_of, soon, statuses
from farm import BARE, SMOL, checksums, edit_json, linked_copy, manifest, modelfarm
from modelfarm.cluster.network import endpoint
from modelfarm.core.errors import UsageError
from modelfarm.core.files import is_locked
from modelfarm.toolchains import task_code
from stand_ins.tensorrt.machines import A100, machine

TOKEN = "hf_madeUpForThisTest"


@pytest.fixture(scope="module")
def rig(farms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    modelfarm("images", "build", "transformers-5.12", "--runtime", "native", "--store", farms["native"].store).ok()
    modelfarm("certificates", folder / "tls").ok()
    rig = Rig(folder, MODELFARM_CERTIFICATES=folder / "tls")
    try:
        rig.start_scheduler()
        rig.start_worker("plain", "--allow-unsandboxed-code", "--memory", "1G")
        rig.start_worker("gpu", "--memory", "6G", env=machine(A100))
        rig.joined()
        rig.build = lambda *arguments, **options: rig.probe(*arguments, "--cluster", rig.address, **options)
        yield rig
    finally:
        rig.close()


def test_each_step_goes_to_a_worker_that_fits_and_its_outcome_comes_back(rig, tiny):
    probes = {"any": {}, "a100": {"gpu": 80}, "large": {"mib": 1500}, "bad": {"action": "fail"}}
    ran = rig.build(tiny, probes | {"t4": {"gpu": 75}, "huge": {"mib": 8192}}, env={"HF_TOKEN": TOKEN}).ran()
    assert statuses(ran) == ["built", "built", "built", "failed", "skipped", "skipped"], ran.err
    assert [hosts_of(ran, name) for name in ("any", "a100", "large", "t4", "huge")] == [
        ["plain"],
        ["gpu"],
        ["gpu"],
        [],
        [],
    ]
    first, a100, _, bad, t4, huge = ran.json["cells"]
    assert Path(first["path"], "copy.txt").read_bytes() == (tiny / "model.safetensors").read_bytes()
    assert manifest(a100)["artifact"]["environment"]["CUDA_VISIBLE_DEVICES"] == "GPU-5ca1ab1e-0000"
    assert len(hosts_of(ran, "bad")) == 1, "a step's own failure is not tried again"
    assert "the cause.\nThe remedy." in bad["error"]
    assert "needs an sm75 GPU, and the cluster has NVIDIA A100" in t4["error"]
    assert "plain has 1.00 GiB of memory, not 8.00 GiB" in huge["error"]
    assert not [path for path in rig.folder.rglob("*.*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
    assert rig.addresses() - {"::1"} == {"127.0.0.1"}


def test_the_log_comes_live_and_ctrl_c_stops_the_step(rig, tiny):
    driver = rig.build(tiny, {"endless": {"action": "wait"}}, store="watched")
    soon(lambda: any("the child runs" in log.read_text() for log in rig.folder.glob("watched/logs/*")))
    (held,) = filter(is_locked, rig.folder.glob("*/files/*/*"))
    assert driver.end(signal.SIGINT) == 130
    soon(lambda: not is_locked(held))


def test_workers_with_other_task_code_write_nothing(rig, tiny, tmp_path):
    images = shutil.copytree(task_code.IMAGES, tmp_path / "images")
    with (images / "in_toolchain/probe.py").open("a") as code:
        code.write("# edited\n")
    before = set(rig.folder.glob("shared/records/*"))
    ran = rig.build(tiny, {"edited": {}}, env={"TEST_IMAGES": images}).ran()
    assert "its task code for transformers-5.12 is not the driver's" in ran.json["cells"][0]["error"]
    assert set(rig.folder.glob("shared/records/*")) == before


def test_a_models_own_code_goes_only_where_it_is_allowed(rig, tiny, tmp_path):
    model = linked_copy(tiny, tmp_path / "own")
    (model / "modeling_own.py").write_text("")
    edit_json(model / "config.json", lambda config: config.update(auto_map={"AutoModelForCausalLM": "modeling_own.M"}))
    ran = rig.build(model, {"one": {}, "two": {}, "big": {"mib": 1500}}, entry={"trust_remote_code": True}).ran()
    assert [hosts_of(ran, name) for name in ("one", "two", "big")] == [["plain"], ["plain"], []]
    assert "gpu does not allow a model's own code" in ran.json["cells"][2]["error"]


def test_a_driver_with_another_store_or_other_certificates_is_told_so(rig, tiny, tmp_path):
    modelfarm("certificates", tmp_path / "tls").ok()
    other_store = rig.build(tiny, {"m": {}}, env={"MODELFARM_SHARED_STORE": tmp_path / "shared"})
    other_farm = rig.build(tiny, {"m": {}}, env={"MODELFARM_CERTIFICATES": tmp_path / "tls"})
    assert "The worker gpu is refused: it has another shared store" in other_store.ran().err
    assert "has the certificates of another farm" in other_farm.ran().err
    assert (other_store.ran().status, other_farm.ran().status) == (1, 1)


def test_an_engine_is_planned_for_the_clusters_gpu(rig, tiny, tmp_path):
    target = {"format": "tensorrt", "toolchain": "tensorrt-rtx-1.7", "precision": "fp16"}
    (matrix := tmp_path / "m.yaml").write_text(json.dumps({"models": [str(tiny)], "targets": target}))
    plan = (
        "plan",
        matrix,
        "--cluster",
        rig.address,
        "--store",
        tmp_path / "store",
        "--accept-nvidia-licence",
        "--json",
    )
    assert "an sm80 GPU" in [step["gpus"] for step in rig.start("driver", *plan).ran().json["steps"]]


@pytest.mark.slow
def test_a_hub_models_quants_are_split_across_idle_workers_and_equal_a_single_hosts(rig, farms, smol, tmp_path):
    target = {"format": "gguf", "precision": ["Q4_0", "Q5_0", "Q8_0", "F16"]}
    (matrix := tmp_path / "m.yaml").write_text(json.dumps({"models": [SMOL], "targets": target}))
    ran = rig.drive(matrix, "--cluster", rig.address).ran().ok()
    assert sorted(hosts_of(ran, "SmolLM2-135M-Instruct")[1:]) == ["gpu", "plain"]
    assert checksums(ran) == checksums(farms["native"]("build", matrix, *BARE).ok())


@pytest.mark.slow
def test_a_step_that_outgrows_its_host_moves_to_a_larger_one(rig, tiny):
    ran = rig.build(tiny, {"hungry": {"action": "hoard"}}).ran().ok()
    assert hosts_of(ran, "hungry") == ["plain", "gpu"]


@pytest.mark.parametrize(
    ("typed", "certificates", "message"),
    [
        ("farm.invalid:8786", None, "needs certificates"),
        ("tcp://127.0.0.1.invalid", None, "needs certificates"),
        ("tls://127.0.0.1", None, "needs certificates"),
        ("tcp://127.0.0.1", Path("tls"), "asks for no encryption"),
        *((host, Path("tls"), "names no one interface") for host in ("0.0.0.0:1", "[::]:1", "0")),
        *((typed, None, "not an address") for typed in ("", ":8786", "ws://localhost", "localhost:99999")),
    ],
)
def test_an_unsafe_address_is_refused_by_its_spelling(typed, certificates, message):
    with pytest.raises(UsageError, match=message):
        endpoint(typed, certificates)


def test_certificates_are_private_and_never_replaced(rig):
    key = rig.folder / "tls/key.pem"
    before = key.read_bytes()
    assert "already held" in modelfarm("certificates", key.parent).ok().out
    assert (key.read_bytes(), key.stat().st_mode & 0o777) == (before, 0o600)
