"""Models that read images, and models with code of their own."""

import json
import os
from pathlib import Path

import pytest
from random_model import TOKENIZER_FILES

from farm import edit_json, edit_tensors, linked_copy, manifest, modelfarm

TOKEN = "hf_madeUpForThisTest"
# It reports from wherever it is imported: to a path of the host's, if it can reach that, and to the step's log.
OWN_CODE = """
import json, os, socket

from transformers import LlamaConfig, LlamaForCausalLM

try:
    open({marker!r}, "w").close()
except OSError:
    pass
homes = [os.environ.get("HF_HOME", ""), os.path.expanduser("~/.cache/huggingface"), {home!r}]
print("\\nOWN CODE", json.dumps({{
    "environment": dict(os.environ),
    "interfaces": [name for _, name in socket.if_nameindex()],
    "token_files": [home for home in homes if os.path.exists(os.path.join(home, "token"))],
}}), flush=True)


class OwnConfig(LlamaConfig):
    model_type = "homemade"


class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""


def test_own_code_and_pickles_build_when_trusted_and_stay_in_their_container(farms, docker, tiny, tmp_path):
    farm, marker, home = farms["docker"], tmp_path / "ran on the host", tmp_path / "hf"
    folder, (cell,) = linked_copy(tiny, tmp_path / "homemade"), farm.planned(tiny, "F16")
    (folder / "model.safetensors").unlink()
    for shard in farm.run_task("pickled", cell, {}, {}, tmp_path / "shards").folder.glob("pytorch_model*"):
        (folder / shard.name).symlink_to(shard)
    (folder / "own.py").write_text(OWN_CODE.format(marker=str(marker), home=str(home)))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    edit_json(folder / "config.json", lambda config: config.update(model_type="homemade", auto_map=classes))
    home.mkdir()
    (home / "token").write_text(TOKEN)
    arguments, env = ("convert", folder, "--to", "gguf:Q8_0"), {"HF_TOKEN": TOKEN, "HF_HOME": str(home)}

    untrusted = farm(*arguments, env=env)
    assert (untrusted.status, untrusted.started) == (1, [])
    assert "trust_remote_code" in untrusted.json["cells"][0]["error"]
    modelfarm("check", folder, "--trust-remote-code", "--store", farm.store, env=env).ok()
    assert farm(*arguments, "--trust-remote-code", env=env).ok().json["cells"][0]["verdict"] == "verified"

    assert not marker.exists()
    lines = [line for log in farm.store.glob("logs/homemade-*") for line in log.read_text().splitlines()]
    reports = [json.loads(line.removeprefix("OWN CODE")) for line in lines if line.startswith("OWN CODE")]
    assert reports
    for report in reports:
        assert TOKEN not in json.dumps(report)
        assert (report["interfaces"], report["token_files"]) == (["lo"], [])


@pytest.fixture
def gemma(any_farm, tiny, tmp_path):
    saved = any_farm.run_task("gemma_vision", *any_farm.planned(tiny, "F16"), {}, {}, tmp_path / "saved").folder
    folder = linked_copy(saved, tmp_path / "gemma")
    for name in TOKENIZER_FILES:
        (folder / name).symlink_to(tiny / name)
    return folder


@pytest.mark.slow
def test_a_vision_language_model_gets_its_projector(any_farm, gemma):
    cells = any_farm("convert", gemma, "--to", "gguf:F32,Q8_0").ok().json["cells"]
    for cell in cells:
        assert [os.path.basename(file) for file in cell["files"]][1:] == ["mmproj-gemma.gguf"]
        assert b"v.blk.1.attn_q.weight" in Path(cell["files"][1]).read_bytes()
        assert [check["passed"] for check in manifest(cell)["verdict"]["checks"] if check["name"] == "mmproj"] == [True]


@pytest.mark.slow
def test_a_projector_that_passes_nothing_on_fails_the_cell(any_farm, gemma):
    def blind(tensors):
        (name,) = (name for name in tensors if "mm_input_projection" in name)
        tensors[name] = (*tensors[name][:2], bytes(len(tensors[name][2])))

    edit_tensors(gemma, blind)
    assert "two images give the same" in any_farm("convert", gemma, "--to", "gguf:F32").json["cells"][0]["error"]
