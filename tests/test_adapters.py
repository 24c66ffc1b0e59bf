"""Adapters that peft itself has saved. The reference runs them unmerged, so a verified cell is a right merge."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from random_model import read_safetensors

from farm import edit_json, linked_copy
from modelfarm.toolchains.table import shipped_toolchains

KINDS = {
    "dora": {"target_modules": "all-linear", "use_dora": True, "use_rslora": True, "rank_pattern": {"q_proj": 2}},
    "own-head": {"target_modules": ["v_proj", "embed_tokens"], "modules_to_save": ["lm_head"]},
}


def save_adapter(farm, base, lora, folder):
    (cell,) = farm.planned(base, "Q8_0")
    like = replace(cell, toolchain=shipped_toolchains()["reference-peft"])
    inputs = {"source": cell.source}
    return farm.run_task("lora", like, {"lora": lora, "base": str(base)}, inputs, folder).folder


@pytest.mark.parametrize("kind", [pytest.param("dora", marks=pytest.mark.slow), "own-head"])
def test_the_merge_behaves_like_the_adapter(farms, tiny, tmp_path, kind):
    farm = farms["native"]
    adapter = save_adapter(farm, tiny, KINDS[kind], tmp_path / "saved")
    (cell,) = farm("convert", adapter, "--name", kind, "--to", "safetensors:fp32").ok().json["cells"]
    assert cell["metrics"]["kl"] < 1e-8
    has_head = "lm_head.weight" in read_safetensors(Path(cell["path"], "model.safetensors"))
    config = json.loads(Path(cell["path"], "config.json").read_bytes())
    assert has_head == (kind == "own-head") == (not config["tie_word_embeddings"])
    assert not list(Path(cell["path"]).glob("adapter*"))


@pytest.mark.slow
def test_weights_that_peft_would_pass_over_are_refused(farms, tiny, tmp_path):
    farm = farms["native"]
    saved = save_adapter(farm, tiny, {"target_modules": ["q_proj", "v_proj"]}, tmp_path / "saved")
    folder = linked_copy(saved, tmp_path / "narrowed")
    edit_json(folder / "adapter_config.json", lambda config: config.update(target_modules=["q_proj"]))
    (cell,) = farm("convert", folder, "--to", "safetensors:bf16", "--no-verify").json["cells"]
    assert "v_proj" in cell["error"]
    assert "does not fit its base" in cell["error"]


@pytest.mark.slow
def test_a_classifier_trained_as_an_adapter_gets_its_own_class_and_head(farms, tiny, tmp_path):
    farm = farms["native"]
    adapter = save_adapter(farm, tiny, {"task_type": "SEQ_CLS"}, tmp_path / "saved")
    (cell,) = farm("convert", adapter, "--name", "sorter", "--to", "safetensors:fp32").ok().json["cells"]
    config = json.loads(Path(cell["path"], "config.json").read_bytes())
    assert (config["architectures"], len(config["id2label"])) == (["LlamaForSequenceClassification"], 5)
    assert cell["metrics"]["relative_error"] < 1e-4
