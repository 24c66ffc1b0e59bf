import json
import struct
from pathlib import Path

import numpy as np
import pytest
from random_model import read_safetensors

from farm import ROOT, edit_json, edit_tensors, linked_copy, manifest

MATRIX = "model.layers.1.mlp.down_proj.weight"


def tensors_in(folder):
    return {name: t for path in Path(folder).glob("*.safetensors") for name, t in read_safetensors(path).items()}


def test_each_weight_is_rounded_once_and_the_shards_load_and_generate(farm, tiny, tmp_path):
    (tmp_path / "m.yaml").write_text(
        f"models: {tiny}\ntargets: {{format: safetensors, precision: half, shard_size: 2M}}"
    )
    (cell,) = farm("build", tmp_path / "m.yaml").ok().json["cells"]
    folder, written = Path(cell["path"]), tensors_in(cell["path"])
    assert written.keys() == tensors_in(tiny).keys()
    for name, (_, shape, data) in tensors_in(tiny).items():
        exact = (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
        assert written[name] == ("F16", shape, exact.astype(np.float16).tobytes())
    index = json.loads((folder / "model.safetensors.index.json").read_bytes())
    assert len(set(index["weight_map"].values())) > 1
    config = json.loads((folder / "config.json").read_bytes())
    assert config["dtype"] == config["torch_dtype"] == "float16"
    checks = {check["name"] for check in manifest(cell)["verdict"]["checks"]}
    assert checks == {"dtype", "tokenizer", "chat template", "predictions", "generation", "end of reply"}


def test_the_half_precision_workflow_on_a_small_twin(any_farm, small_models, tmp_path):
    """A pickled GPT-J with its stored masks, like the real model."""
    workflow = (ROOT / "matrices/half-precision.yaml").read_text()
    twin = workflow.replace("kakaobrain/kogpt", str(small_models["gptj"])).replace("revision: KoGPT", "name: ")
    (tmp_path / "m.yaml").write_text(twin.replace("[BOS]", "[CLS]").replace("[EOS]", "[SEP]"))
    (cell,) = any_farm("build", tmp_path / "m.yaml", "--memory", "1G").ok().json["cells"]
    assert cell["verdict"] == "verified"
    assert {dtype for dtype, _, _ in tensors_in(cell["path"]).values()} == {"F16"}
    assert not list(Path(cell["path"]).glob("*.bin"))
    assert json.loads(Path(cell["path"], "tokenizer_config.json").read_bytes())["eos_token"] == "[SEP]"
    assert json.loads(Path(cell["path"], "generation_config.json").read_bytes())["eos_token_id"] in (3, [3])


@pytest.mark.parametrize(("value", "sound", "words"), [(1e5, ["bf16"], "beyond the largest"), (np.nan, [], "NaN")])
def test_a_weight_that_does_not_fit_fails_its_cell_by_name_even_unverified(
    any_farm, tiny, tmp_path, value, sound, words
):
    def spoil(tensors):
        dtype, shape, data = tensors[MATRIX]
        tensors[MATRIX] = (dtype, shape, data[:-2] + struct.pack("<f", -value)[2:])

    edit_tensors(folder := linked_copy(tiny, tmp_path / "spoilt"), spoil)
    cells = any_farm("convert", folder, "--to", "safetensors:fp16,bf16", "--no-verify").json["cells"]
    assert [cell["precision"] for cell in cells if cell["path"]] == sound
    assert f"{MATRIX} holds" in cells[0]["error"]
    assert words in cells[0]["error"]


def test_a_new_template_writes_no_weights_again_and_an_export_never_shares_a_file_with_its_source(
    any_farm, tiny, tmp_path
):
    folder, arguments = linked_copy(tiny, tmp_path / "retemplated"), ("--to", "safetensors:bf16", "--no-verify")
    any_farm("convert", folder, *arguments).ok()
    edit_json(folder / "tokenizer_config.json", lambda c: c.update(chat_template="{# new #}" + c["chat_template"]))
    again = any_farm("convert", folder, *arguments).ok()
    exported = Path(again.json["cells"][0]["path"])
    assert again.started == []
    assert "{# new #}" in (exported / "tokenizer_config.json").read_text()
    assert not (exported / "tokenizer.json").samefile(folder / "tokenizer.json")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["llava", "gemma", "t5", "vit"])
def test_other_kinds_of_model_are_exact_in_float32(farms, small_models, model):
    (cell,) = farms["native"]("convert", small_models[model], "--to", "safetensors:fp32").ok().json["cells"]
    assert cell["metrics"]["kl"] < 1e-9
