"""The two GGUF workflows in matrices/, each with a small model in place of the real one."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import requests
import yaml

from farm import ROOT, SMOL, edit_json, linked_copy, manifest
from served import FRANCE, answers, built, serving, use

KEY = "made-up-for-this-test"
HTML = '<b id="injected">bold</b> <img src="x" onerror="document.title = 1"> **stars**'


def twin(name, source, folder):
    """The shipped matrix with another source, and the options of the commands that its comment gives."""
    text = (ROOT / "matrices" / name).read_text()
    matrix = yaml.safe_load(text)
    matrix["models"][0]["source"] = str(source)
    (folder / name).write_text(json.dumps(matrix))
    shutil.copy(ROOT / "matrices/demo.lock", (folder / name).with_suffix(".lock"))
    commands = [shlex.split(line)[2:] for line in text.splitlines() if line.startswith("#   modelfarm")]
    return folder / name, {command[0]: command[2:] for command in commands}


@pytest.fixture(scope="module")
def small_server(any_farm, tmp_path_factory):
    matrix, options = twin("gguf-server.yaml", SMOL, folder := tmp_path_factory.mktemp("server"))
    (cell,) = any_farm("build", matrix, *options["build"], "--out", folder / "out").ok().json["cells"]
    assert (cell["precision"], cell["verdict"]) == ("Q8_0", "verified")
    return cell["path"], options["serve"]


@pytest.fixture
def tab():
    if not (program := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("needs Chromium: apt-get install chromium-headless-shell")
    from playwright.sync_api import sync_playwright

    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[only_loopback])
        page = browser.new_page()
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def send(tab, text):
    """Returns each column's last answer."""
    before = tab.get_by_test_id("bot").count()
    tab.get_by_placeholder("Message").fill(text)
    tab.get_by_placeholder("Message").press("Enter")
    tab.wait_for_function(
        """before => {
            const speeds = [...document.querySelectorAll('.speed input, .speed textarea')];
            return speeds.every(speed => speed.value.includes('token'))
                && document.querySelectorAll('[data-testid=bot]').length == before + speeds.length;
        }""",
        arg=before,
    )
    return [column.get_by_test_id("bot").last.inner_text() for column in tab.get_by_role("log").all()]


def limit_answers(tab, tokens):
    tab.get_by_label("number input for Most tokens").fill(str(tokens))
    tab.get_by_label("number input for Temperature").fill("0")


def test_the_tiny_server_answers_curl_requests_and_openai(any_farm, small_server):
    from openai import OpenAI

    folder, options = small_server
    with serving(any_farm, folder, *(option for option in options if option != "--ui")) as served:
        assert served.url.startswith("http://127.0.0.1:")
        assert served.curl()["choices"][0]["message"]["content"].strip()

        request = {"prompt": "The capital of France is", "n_predict": 4, "temperature": 0}
        assert "Paris" in requests.post(f"{served.url}/completion", json=request).json()["content"]

        client = OpenAI(base_url=f"{served.url}/v1", api_key="none")
        (model,) = client.models.list()
        assert model.id == "SmolLM2-135M-Instruct/gguf-Q8_0"
        question = {"messages": [{"role": "user", "content": FRANCE}], "temperature": 0, "max_tokens": 12}
        whole = client.chat.completions.create(model=model.id, **question).choices[0].message.content
        chunks = client.chat.completions.create(model=model.id, stream=True, **question)
        pieces = [chunk.choices[0].delta.content or "" for chunk in chunks]
        assert "Paris" in whole and "".join(pieces) == whole and len(pieces) > 5
    assert served.process.returncode == 0
    with pytest.raises(requests.ConnectionError):
        requests.get(f"{served.url}/health")


def test_the_tiny_servers_page_shows_two_models_and_keeps_text_as_text(any_farm, small_server, tiny, tab, tmp_path):
    folder, options = small_server
    (other,) = built(any_farm, tiny, "--to", "gguf:Q8_0", out=tmp_path)
    sent = []
    tab.on("requestfinished", lambda request: sent.append(request.url))
    tab.on("requestfailed", lambda request: request.failure == "csp" or sent.append(request.url))
    with serving(any_farm, folder, other, *options) as served:
        assert requests.get(f"{served.ui}/config").json()["analytics_enabled"] is False
        assert requests.get(served.ui, headers={"Host": "rebound.example"}).status_code == 403
        tab.goto(served.ui)
        limit_answers(tab, 10)
        real, random = send(tab, FRANCE)
        assert "Paris" in real and "Paris" not in random

        send(tab, HTML)
        assert tab.get_by_test_id("user").last.inner_text().strip() == HTML
        assert not tab.locator("#injected").count() and tab.title() == "modelfarm"
    assert sent and not [url for url in sent if not url.startswith((served.ui, "blob:", "data:"))]


@pytest.mark.slow
def test_the_page_asks_for_the_key(any_farm, small_server, tab):
    with serving(any_farm, small_server[0], "--ui", env={"MODELFARM_API_KEY": KEY}) as served:
        assert requests.get(f"{served.ui}/config").status_code == 401
        assert requests.post(f"{served.ui}/login", data={"username": "me", "password": "wrong"}).status_code == 400
        tab.goto(served.ui)
        tab.get_by_label("username").fill("me")
        tab.get_by_label("password").fill(KEY)
        tab.get_by_role("button", name="Login").click()
        limit_answers(tab, 10)
        assert "Paris" in send(tab, FRANCE)[0]


def test_the_laptop_builds_shards_with_their_own_code_and_samples(any_farm, tiny, tmp_path):
    folder = linked_copy(tiny, tmp_path / "small-orion")
    (folder / "model.safetensors").unlink()
    shards = any_farm.run_task("pickled", *any_farm.planned(tiny, "F16"), {}, {}, tmp_path / "shards").folder
    for shard in shards.glob("pytorch_model*"):
        (folder / shard.name).symlink_to(shard)
    (folder / "own.py").write_text("from transformers import LlamaForCausalLM\nclass Own(LlamaForCausalLM): pass\n")
    edit_json(folder / "config.json", lambda config: config.update(auto_map={"AutoModelForCausalLM": "own.Own"}))
    matrix, options = twin("gguf-laptop.yaml", folder, tmp_path)
    ran = any_farm("build", matrix, "--allow-unsandboxed-code", "--no-imatrix", "--out", tmp_path / "out").ok()
    (cell,) = ran.json["cells"]
    assert (cell["precision"], cell["verdict"]) == ("Q4_K_M", "verified")
    assert {"own.py", "pytorch_model-00002-of-00002.bin"} < {file["name"] for file in manifest(cell)["source"]["files"]}

    # A GGUF holds no code, so it needs no trust.
    arguments = (Path(cell["files"][0]), *options["run"], "--prompt", "Hello", "-n", 12)
    (first,) = answers(any_farm, "run", *arguments)
    again = use(any_farm, "run", *arguments, "--seed", first["seed"])
    assert first["text"] and again.stdout.split() == first["text"].split() and "tokens/s" in again.stderr
    assert answers(any_farm, "run", *arguments, "--seed", first["seed"] ^ 1)[0]["text"] != first["text"]
