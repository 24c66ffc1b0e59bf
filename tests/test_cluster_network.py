"""`make test-cluster`: a scheduler, S3 and three workers with separate stores, on a private network.

The workers share one engine, and the GPUs are stand-ins.
"""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from random_model import write_random_model

from cluster_network import HOSTS, SECRET, Network
from cluster_rig import hosts_of, soon, statuses
from farm import BARE, modelfarm
from modelfarm.store.hashes import sha256_of
from stand_ins.tensorrt.machines import A100, T4, machine

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.getuid() != 0 or not shutil.which("ip"), reason="network namespaces need root and iproute2"),
]
WORKERS = ("w1", "w2", "w3")
# Dask's own client, trusting the scheduler, with the farm's certificate or with none.
CLIENT = """
import os, ssl
from distributed import Client, Security
from modelfarm.cluster.network import configure_dask

class Bare(Security):
    def get_connection_args(self, role):
        folder = os.environ["MODELFARM_CERTIFICATES"]
        context = ssl.create_default_context(cafile=f"{folder}/ca.pem")
        context.check_hostname = False
        if role == "client" and CERTIFIED:
            context.load_cert_chain(f"{folder}/cert.pem", f"{folder}/key.pem")
        return {"ssl_context": context, "require_encryption": False}

configure_dask()
try:
    print(len(Client(ADDRESS, security=Bare(), timeout=SECONDS).nthreads()), "workers")
except OSError:
    print("refused")
"""


def exported(ran):
    return {
        (name, Path(file).name): sha256_of(Path(file)) for name, cell in ran.cells.items() for file in cell["files"]
    }


@pytest.fixture(scope="module")
def matrix(smol, tmp_path_factory):
    folder = tmp_path_factory.mktemp("matrix")
    models = [write_random_model(folder / f"m{n}", smol, layers=n, width=64, hidden=128).name for n in (1, 2, 3)]
    targets = [{"format": "gguf", "precision": ["Q8_0", "Q4_0"]}, {"format": "safetensors", "precision": "fp16"}]
    (folder / "m.yaml").write_text(json.dumps({"models": [f"./{name}" for name in models], "targets": targets}))
    return folder / "m.yaml"


@pytest.fixture(scope="module")
def alone(docker, farms, matrix):
    """What a single host makes."""
    return exported(farms["docker"]("build", matrix, *BARE).ok())


@pytest.fixture(scope="module")
def network(docker, tmp_path_factory):
    network = Network(tmp_path_factory.mktemp("net"))
    try:
        network.wire()
        network.start_s3()
        modelfarm("certificates", network.folder / "tls").ok()
        network.start_scheduler(HOSTS["scheduler"], "--worker-timeout", "8s")
        for name in WORKERS:
            network.start_worker(name, runtime="docker")
        network.joined()
        yield network
    finally:
        network.close()


@pytest.fixture
def build(alone, network, matrix):
    """From nothing."""
    network.forget_results()
    cluster = ("--cluster", network.address, "--wait-for-workers", 3, "--runtime", "docker")
    return lambda *options, **where: network.drive(matrix, *cluster, *options, **where)


@pytest.fixture
def containers(docker, network):
    def of(worker):
        return docker.engine.api.containers(filters={"label": f"org.modelfarm.runs={network.folder / worker}/runs"})

    return of


def only(alone, kind):
    return {(cell, name): sha256 for (cell, name), sha256 in alone.items() if kind in cell}


def test_the_files_equal_a_single_hosts_and_a_second_machine_only_hits_the_cache(build, network, matrix, alone):
    ran = build().ran().ok()
    assert (exported(ran), set(statuses(ran))) == (alone, {"built"})
    assert {host for model in ("m1", "m2", "m3") for host in hosts_of(ran, model)} == set(WORKERS)
    second = network.drive(matrix, "--runtime", "docker", host="second").ran().ok()
    assert (exported(second), set(statuses(second)), second.started) == (alone, {"cached"}, [])


def test_a_worker_is_killed_mid_step(build, network, containers, alone):
    driver = build("--only", "safetensors*")
    soon(lambda: containers("w1"))
    network.workers["w1"].end()
    ran = driver.ran()
    network.start_worker("w1", runtime="docker")
    assert exported(ran.ok()) == only(alone, "safetensors")
    assert "w1 was lost, so it runs again" in ran.err
    assert not containers("w1")


def test_a_worker_is_cut_off_and_joins_again(build, network, containers, alone):
    driver = build("--only", "safetensors*")
    soon(lambda: containers("w2"))
    network.plug("w2", False)
    ran = driver.ran()
    network.plug("w2", True)
    assert exported(ran.ok()) == only(alone, "safetensors")
    assert "w2 was lost, so it runs again" in ran.err
    network.workers["w2"].line_with("has joined", 2)


def test_s3_is_away_for_a_while(build, network, containers, alone):
    driver = build("--only", "safetensors*")
    soon(lambda: all(map(containers, WORKERS)))
    network.s3.end()
    driver.line_with("does not answer")
    time.sleep(2)
    network.start_s3()
    ran = driver.ran().ok()
    assert exported(ran) == only(alone, "safetensors")
    assert len(ran.started) == 3, "no step ran twice"


def test_the_scheduler_and_then_the_driver_are_killed_and_restarted(build, network, containers, alone):
    driver = build("--only", "m1/gguf*", store="resumed")
    driver.line_with("done    m1: convert")
    soon(lambda: any(map(containers, WORKERS)))
    network.scheduler.end()
    network.start_scheduler(HOSTS["scheduler"], "--worker-timeout", "8s")
    driver.line_with("start   m1: write", 2)
    driver.end()
    ran = build("--only", "m1/gguf*").ran().ok()
    assert exported(ran) == only(alone, "m1/gguf")
    assert "m1: convert" not in ran.started


def test_ctrl_c_stops_the_remote_containers(build, network, containers, tiny):
    driver = network.probe(tiny, {name: {"action": "wait"} for name in "abc"}, "--cluster", network.address)
    soon(lambda: sum(len(containers(worker)) for worker in WORKERS) == 3)
    assert driver.end(signal.SIGINT) == 130
    soon(lambda: not any(map(containers, WORKERS)))


def test_a_client_without_a_certificate_is_refused(build, network, matrix):
    def connect(address, certified, seconds):
        return network.python("second", f"ADDRESS, CERTIFIED, SECONDS = {(address, certified, seconds)}\n{CLIENT}")

    assert "workers" in connect(network.address, True, 30)
    assert connect(network.address, False, 2) == connect(network.address.replace("tls", "tcp"), False, 2) == "refused\n"
    ran = build(env={"MODELFARM_CERTIFICATES": None}).ran()
    assert (ran.status, "needs certificates" in ran.err) == (2, True)


def test_a_step_for_one_gpu_type_goes_only_to_the_worker_that_declares_it(network, tiny):
    """In the native runtime, since an engine cannot hand out a GPU that is not there."""
    cards = {"t4": ("w1", [T4]), "a100": ("w2", [A100]), "none": ("w3", [])}
    for name, (host, gpus) in cards.items():
        network.start_worker(name, host=host, env=machine(*gpus))
    probes = {"a": {"gpu": 80}, "b": {"gpu": 80}, "c": {"gpu": 75}, "d": {"gpu": 90}}
    ran = network.probe(
        tiny, probes, "--cluster", network.address, "--runtime", "native", "--wait-for-workers", 3
    ).ran()
    assert [hosts_of(ran, name) for name in probes] == [["a100"], ["a100"], ["t4"], []]
    assert statuses(ran) == ["built", "built", "built", "skipped"]
    assert [network.workers.pop(name).end(signal.SIGTERM) for name in cards] == [0, 0, 0]


def test_nobody_looked_beyond_the_network_or_told_the_secret(build, network):
    wrong = build(env={"AWS_SECRET_ACCESS_KEY": f"{SECRET}x"}).ran()
    assert (wrong.status, "refuses this machine" in wrong.err) == (1, True)
    assert network.addresses() <= {*HOSTS.values(), "::1"}  # urllib3 binds to that, to see if there is IPv6
    written = [*network.folder.glob("*.err"), *network.folder.glob("*/logs/*"), *network.folder.glob("*/records/*")]
    assert not [path for path in written if SECRET in path.read_text()]
    for name in ("scheduler", *WORKERS):
        listening = network.start(name, "-Hltn", program=["ss"]).ran().ok().out
        assert len(listening.splitlines()) == 1, "only the port with TLS"
