import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
import requests

from farm import ROOT, modelfarm
from served import built, serving, use, wait_until

KEY = "made-up-key-that-must-not-show"
ASK = {"prompt": "Hello", "max_tokens": 4}


@pytest.fixture(scope="module")
def cell(farm, tiny, tmp_path_factory):
    return built(farm, tiny, "--to", "gguf:Q8_0", out=tmp_path_factory.mktemp("served"))[0]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_key_is_required_and_shows_nowhere(farm, cell, tmp_path, request):
    (key_file := tmp_path / "my key.txt").write_bytes(f"\ufeff{KEY}\r\n".encode())  # as Notepad saves it
    with serving(farm, cell, "--api-key-file", key_file) as served:
        for headers, status in (({}, 401), ({"Authorization": "Bearer no"}, 401), ({"X-Api-Key": KEY}, 200)):
            assert requests.post(f"{served.url}/v1/completions", json=ASK, headers=headers).status_code == status
        assert served.curl()["usage"]["completion_tokens"]

        processes, port = served.processes(), int(served.url.rpartition(":")[2])
        listening = [c.laddr for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
        assert listening == [("127.0.0.1", port)]
        shown = [served.err, served.servers, [(p.cmdline(), p.environ()) for p in processes]]
        if farm.runtime == "docker":
            docker = request.getfixturevalue("docker")
            (container,) = served.containers(docker)
            shown += [inspected := docker.engine.api.inspect_container(container), docker.engine.api.logs(container)]
            assert inspected["HostConfig"]["NetworkMode"] == "none"
        shown += [log.read_text() for log in farm.store.glob("logs/tiny*serve*")]
        assert KEY not in str(shown) and "llama" in str(shown)
    assert served.process.returncode == 0 and all(map(has_ended, processes))
    if farm.runtime == "docker":
        assert not docker.engine.api.containers(all=True, filters={"id": container})


def test_the_model_ends_with_a_killed_command(farm, cell, request):
    with serving(farm, cell) as served:
        docker = request.getfixturevalue("docker") if farm.runtime == "docker" else None
        processes, containers = served.processes(), served.containers(docker) if docker else []
        assert containers or len(processes) > 2
        served.process.kill()
    wait_until(lambda: all(map(has_ended, processes)))
    for container in containers:
        wait_until(lambda c=container: not docker.engine.api.containers(filters={"id": c}))


@pytest.mark.slow
def test_the_command_ends_with_a_killed_model(farm, cell, request):
    with serving(farm, cell, env={"MODELFARM_API_KEY": KEY}) as served:
        assert served.curl(env={"MODELFARM_API_KEY": KEY})["choices"]
        if farm.runtime == "docker":
            docker = request.getfixturevalue("docker")
            docker.engine.api.kill(*served.containers(docker))
        else:
            next(process for process in served.processes() if process.name() == "llama-server").kill()
        assert served.process.wait(120) == 1 and "Log: " in served.err


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["--host", "0.0.0.0"], {}, "--no-api-key"),
        (["--host", ""], {}, "--no-api-key"),
        (["--host", "::", "--api-key-file", os.devnull], {}, "--no-api-key"),
        ([], {"MODELFARM_API_KEY": " "}, "does not hold a key"),
        (["--api-key", KEY], {}, "every user can read a command line"),
        (["--api-key-file", KEY], {}, "cannot be read"),
    ],
)
def test_unsafe_settings_are_refused_before_anything_is_opened(any_farm, arguments, env, message):
    done = use(any_farm, "serve", "no-such-cell", *arguments, env=env)
    assert done.returncode == 2 and message in done.stderr and KEY not in done.stderr


def test_a_busy_port_is_noticed_before_loading(farm, cell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = use(farm, "serve", cell, "--port", taken.getsockname()[1])
    assert done.returncode == 2 and "another --port" in done.stderr and "Loading" not in done.stderr


@pytest.mark.slow
def test_a_folder_is_served_at_openais_routes(farm, tiny, tmp_path):
    from openai import BadRequestError, OpenAI

    with serving(farm, *built(farm, tiny, "--to", "safetensors:fp32", "--to", "onnx:fp32", out=tmp_path)) as served:
        for index, server in enumerate(served.servers):
            assert served.curl(index)["usage"]["completion_tokens"] == 32
            client, ask = OpenAI(base_url=f"{server['url']}/v1", api_key="none"), {**ASK, "model": "any", "seed": 3}
            (whole,) = client.completions.create(**ask).choices
            assert "".join(c.choices[0].text for c in client.completions.create(**ask, stream=True)) == whole.text
            (stopped,) = client.completions.create(**ask, stop=whole.text[-3:]).choices
            assert (stopped.text, stopped.finish_reason, whole.finish_reason) == (whole.text[:-3], "stop", "length")
            for wrong in ({"n": 2}, {"temperature": -1}, {"prompt": "word " * 5000}):
                with pytest.raises(BadRequestError):
                    client.completions.create(**ask | wrong)


@pytest.mark.slow
def test_make_serves(any_farm, tiny, tmp_path):
    (cell,) = built(any_farm, tiny, "--to", "gguf:Q8_0", out=tmp_path / "my cells")
    arguments = f"ARGS=--port 0 --json --cpus 1 --store {any_farm.store}"
    command = ["make", "-s", "-o", ".venv/installed", "serve", f"ARTIFACT={cell}", arguments]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as make:
        try:
            url = json.loads(make.stdout.readline())["servers"][0]["url"]
            assert requests.post(f"{url}/v1/completions", json=ASK).json()["choices"]
        finally:
            for process in psutil.Process(make.pid).children(recursive=True):
                process.terminate()


@pytest.mark.slow
def test_the_compose_profile_serves_from_the_volume(docker, farms, tiny, tmp_path):
    plugin = subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0
    if not plugin and not shutil.which("docker-compose"):
        pytest.skip("needs Docker Compose")
    checkout, project = tmp_path / "checkout", f"modelfarm-serve-{os.getpid()}"
    for folder in (ROOT / "builder", ROOT / "images", tiny):
        shutil.copytree(folder, checkout / folder.name)
    for name in ("compose.yaml", "Dockerfile", ".dockerignore"):
        shutil.copy(ROOT / name, checkout)
    (checkout / "m.yaml").write_text("models: ./tiny\ntargets: {format: gguf, precision: Q8_0}")
    Path(key_file := tmp_path / "key").write_text(KEY)
    modelfarm("images", "base", "--store", farms["docker"].store).ok()
    settings = {"MATRIX": "m.yaml", "ARTIFACT": "tiny/gguf-Q8_0", "SERVE_PORT": "0", "API_KEY_FILE": str(key_file)}

    def compose(*arguments):
        command = [*(["docker", "compose"] if plugin else ["docker-compose"]), "--project-name", project, *arguments]
        env = {**os.environ, "MODELFARM_VOLUME": project, **settings}
        done = subprocess.run(command, cwd=checkout, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    try:
        assert "1 built" in compose("up", "--build", "--exit-code-from", "builder")
        compose("up", "--build", "--detach", "server")
        server = compose("--profile", "serve", "ps", "--quiet", "server").strip()
        wait_until(lambda: b"Ctrl-C" in docker.engine.api.logs(server))
        url = docker.engine.api.logs(server).decode().partition(" is ready at ")[2].split()[0]
        assert requests.post(f"{url}/v1/completions", json=ASK).status_code == 401
        assert requests.post(f"{url}/v1/completions", json=ASK, headers={"X-Api-Key": KEY}).json()["choices"]
        compose("--profile", "serve", "stop")
        inspected = docker.engine.api.inspect_container(server)
        assert inspected["State"]["ExitCode"] == 0 and KEY not in str([inspected, docker.engine.api.logs(server)])
    finally:
        compose("--profile", "serve", "down", "--volumes", "--rmi", "local")
