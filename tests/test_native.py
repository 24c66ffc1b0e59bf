"""What only the native runtime does."""

import pytest

from farm import BARE, checksums, edit_json, linked_copy, manifest, modelfarm
from modelfarm.runtimes.native import parts
from modelfarm.toolchains.table import shipped_toolchains

NO_ENGINE = {"DOCKER_HOST": "tcp://127.0.0.1:9"}
NO_MIRRORS = {"MODELFARM_CONDA_MIRROR": "http://127.0.0.1:9", "PIP_INDEX_URL": "http://127.0.0.1:9"}


@pytest.fixture
def native(farms):
    return farms["native"]


def test_it_is_chosen_when_no_engine_answers_and_says_so(native, tiny, tmp_path):
    places = ("--store", native.store, "--out", tmp_path)
    ran = modelfarm("convert", tiny, "--to", "gguf:Q8_0", *BARE, *places, "--json", env=NO_ENGINE).ok()
    assert "Using the native runtime, since no Docker engine answers" in ran.err
    assert manifest(ran.cells["tiny/gguf-Q8_0"])["toolchains"]["llamacpp-b9222"]["runtime"] == "native"


def test_doctor_fails_only_if_the_runtime_that_was_asked_for_is_absent(tmp_path):
    env = {**NO_ENGINE, "HF_ENDPOINT": "http://127.0.0.1:9"}
    assert "native on" in modelfarm("doctor", "--store", tmp_path, env=env).ok().out
    assert modelfarm("doctor", "--store", tmp_path, "--runtime", "docker", env=env).status == 1


def test_a_toolchain_that_needs_docker_is_skipped(native, tiny):
    ran = native("convert", tiny, "--to", "gguf:Q8_0", "--toolchain", "llamacpp-0.7.0")
    (cell,) = ran.json["cells"]
    assert (ran.status, cell["status"]) == (1, "skipped")
    assert "--runtime docker" in cell["error"]


def test_an_installation_that_is_already_there_needs_no_network(native, tiny, tmp_path):
    expected = native("convert", tiny, "--to", "gguf:Q4_K_M", *BARE).ok()
    # The user's own: a checkout with a build folder, and a virtual environment.
    prefix = parts.locked_programs(shipped_toolchains()["llamacpp-b9222"]).folder
    checkout = linked_copy(prefix / "src", tmp_path / "llama.cpp")
    (checkout / "build").symlink_to(prefix)
    python = parts.locked_python("reference/locks/python").folder
    (tmp_path / "python").write_text(
        f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH:{python}/pypi" exec {python}/bin/python3 "$@"\n'
    )
    (tmp_path / "python").chmod(0o755)

    own = ("--toolchain", "./llama.cpp", "--python", "./python", "--out", "out")
    options = {"cwd": tmp_path, "env": {**NO_MIRRORS, "MODELFARM_HOME": str(tmp_path / "home")}}
    ran = native("convert", tiny, "--to", "gguf:Q4_K_M", *BARE, *own, **options).ok()
    assert list(checksums(ran).values()) == list(checksums(expected).values())
    recipe = manifest(*ran.cells.values())["toolchains"]["installed"]["recipe_text"]
    assert "build/bin/llama-quantize " in recipe
    assert "transformers==5.12.1" in recipe

    converter = checkout / "convert_hf_to_gguf.py"
    text = converter.read_text()
    converter.unlink()
    converter.write_text(text.replace("import argparse", "raise SystemExit('patched')"))
    assert "failed its self-check" in native("convert", tiny, "--to", "gguf:Q4_K_M", *BARE, *own, **options).err


def test_a_python_without_the_packages_is_refused_by_name(native):
    ran = modelfarm("images", "build", "reference", "--python", "current", "--store", native.store)
    assert ran.status == 1
    assert "No module named 'torch'" in ran.err


def test_a_models_own_code_needs_its_own_consent(native, tiny, tmp_path):
    folder, trace = linked_copy(tiny, tmp_path / "coded"), tmp_path / "ran"
    (folder / "modeling_own.py").write_text(
        f"import pathlib\nfrom transformers import LlamaForCausalLM\npathlib.Path({str(trace)!r}).touch()\n"
        "class OwnForCausalLM(LlamaForCausalLM): pass\n"
    )
    edit_json(
        folder / "config.json", lambda c: c.update(auto_map={"AutoModelForCausalLM": "modeling_own.OwnForCausalLM"})
    )
    arguments = ("convert", folder, "--to", "gguf:BF16", "--trust-remote-code")
    assert "--allow-unsandboxed-code" in native(*arguments).json["cells"][0]["error"]
    assert not trace.exists()
    native(*arguments, "--allow-unsandboxed-code").ok()
    assert trace.exists()
