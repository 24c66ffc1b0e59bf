"""Folders as people bring them give the right file, or a refusal with its cause, in every format."""

import json
import math
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from random_model import read_safetensors

import odd_models as odd
from farm import edit_tensors, linked_copy, manifest

GGUF, SAFETENSORS, ONNX = "gguf-BF16", "safetensors-bf16", "onnx-fp32"
FORMATS = [GGUF, SAFETENSORS, ONNX]
TURN_END_ID = 2


def copies(tiny, folder, *cases):
    for case in cases:
        case(linked_copy(tiny, folder / case.__name__))
    return [f"./{case.__name__}" for case in cases]


def build(farm, folder, models, targets, *options):
    listed = [dict(zip(("format", "precision"), target.split("-"), strict=True)) for target in targets]
    (folder / "m.yaml").write_text(json.dumps({"models": models, "targets": listed}, ensure_ascii=False))
    return farm("build", folder / "m.yaml", "--out", folder / "out", *options)


def settings(cell, name):
    return json.loads(Path(cell["path"], name).read_bytes())


def gguf_value(cell, key, layout):
    data = Path(cell["files"][0]).read_bytes()
    return struct.unpack_from(layout, data, data.index(key.encode()) + len(key) + 4)[0]


def carries_the_template(cell):
    name = Path(cell["files"][0]).name if cell["format"] == "gguf" else "chat_template.jinja"
    assert b"{# from its own file #}" in Path(cell["path"], name).read_bytes()


def keeps_the_rotary_base(cell):
    if cell["format"] == "gguf":
        assert gguf_value(cell, "llama.rope.freq_base", "<f") == 100000
    else:
        assert settings(cell, "config.json")["rope_theta"] == 100000, "where transformers 4 looks"


def stops_and_says_so(cell):
    assert any(f"{odd.TURN_END} was made a stop token" in note for note in cell["notes"])
    if cell["format"] == "gguf":
        assert gguf_value(cell, "tokenizer.ggml.eot_token_id", "<I") == TURN_END_ID
    else:
        assert settings(cell, "generation_config.json")["eos_token_id"] == [0, TURN_END_ID]


def pads_with(cell, index):
    if cell["format"] == "gguf":
        assert gguf_value(cell, "tokenizer.ggml.padding_token_id", "<I") == index
    else:
        assert settings(cell, "config.json")["pad_token_id"] == index


def leaves_the_leftovers(cell):
    names = [file["name"] for file in manifest(cell)["source"]["files"]] + cell["files"]
    assert not [name for name in names if re.search(r"optimizer|train(er_state|ing_args)|checkpoint-", name)]


def verified(ran):
    assert {cell["verdict"] for cell in ran.ok().json["cells"]} == {"verified"}
    return ran.cells


def test_valid_oddities_build_all_at_once(any_farm, tiny, tmp_path):
    folder = linked_copy(tiny, tmp_path / "-1 모델, v2: final")
    for case in (odd.hub_links, odd.sharded, odd.trainer_leftovers, odd.never_stops, odd.template_file):
        case(folder)
    odd.rope_parameters(folder)
    odd.saved_on_windows(folder)
    models = [{"source": f"./{folder.name}", "special_tokens": {"pad": "<filename>"}}]
    for cell in verified(build(any_farm, tmp_path, models, FORMATS)).values():
        pads_with(cell, 6)
        for right_result in (carries_the_template, keeps_the_rotary_base, stops_and_says_so, leaves_the_leftovers):
            right_result(cell)
    odd.trainer_leftovers(folder, b"another epoch")
    assert build(any_farm, tmp_path, models, FORMATS).ok().started == []


def test_broken_folders_are_refused_before_any_step(any_farm, tiny, tmp_path):
    size = (tiny / odd.WEIGHTS).stat().st_size
    messages = {
        odd.lfs_pointer: r"model\.safetensors is a Git LFS pointer.*\n.*git lfs pull",
        odd.truncated: rf"model\.safetensors has {size - 64} bytes, but its header promises {size}\.\n.*again",
        odd.missing_shard: rf"{odd.SHARDS[1]}, which is missing\.\nCopy",
        odd.missing_head: r"lack lm_head\.weight.*separate\.\n.*tie_word_embeddings",
        odd.added_tokens: r"49154 tokens and the embedding only 49152 rows.*\n.*resize_token_embeddings",
    }
    ran = build(any_farm, tmp_path, copies(tiny, tmp_path, *messages), FORMATS, "--no-verify")
    assert (ran.status, ran.started, (tmp_path / "out").exists()) == (1, [], False)
    for case, message in messages.items():
        for target in FORMATS:
            assert re.search(message, ran.cells[f"{case.__name__}/{target}"]["error"])


def refused_by_name(ran, ids, tensor=odd.MATRIX):
    for cell in (ran.cells[name] for name in ids):
        assert cell["status"] == "failed"
        assert tensor.removesuffix(".weight") in cell["error"]
        assert not cell["path"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--no-verify",)])
def test_nan_is_refused_by_name(any_farm, tiny, tmp_path, options):
    targets = [*FORMATS, "gguf-Q4_K_M"]
    ran = build(any_farm, tmp_path, copies(tiny, tmp_path, odd.nan_weight), targets, *options)
    refused_by_name(ran, [f"nan_weight/{target}" for target in targets])


@pytest.mark.slow
def test_nan_that_no_probe_reaches_is_refused_too(any_farm, tiny, tmp_path):
    """In the row of a rare token, with a head of its own."""
    folder, embedding = linked_copy(tiny, tmp_path / "rare"), "model.embed_tokens.weight"
    odd.edit_tensors(folder, lambda tensors: tensors.update({"lm_head.weight": tensors[embedding]}))
    odd.missing_head(folder)
    odd.set_weight(folder, math.nan, embedding, row=49000)
    ran = build(any_farm, tmp_path, ["./rare"], FORMATS)
    refused_by_name(ran, ran.cells, embedding)


@pytest.mark.slow
def test_a_weight_beyond_fp16_fails_only_the_fp16_cells(any_farm, tiny, tmp_path):
    halves = ["gguf-F16", "safetensors-fp16", "onnx-fp16"]
    ran = build(any_farm, tmp_path, copies(tiny, tmp_path, odd.beyond_fp16), FORMATS + halves)
    refused_by_name(ran, [f"beyond_fp16/{target}" for target in halves])
    assert [ran.cells[f"beyond_fp16/{target}"]["verdict"] for target in FORMATS] == ["verified"] * 3


def weights_of(cell):
    return {name: t for file in Path(cell["path"]).glob("*.safetensors") for name, t in read_safetensors(file).items()}


def matrix(tensor):
    dtype, shape, data = tensor
    values = np.frombuffer(data, "f4") if dtype == "F32" else (np.frombuffer(data, "u2").astype("u4") << 16).view("f4")
    return values.reshape(shape)


@pytest.mark.slow
def test_an_adapter_is_merged_into_its_base(any_farm, tiny, tmp_path):
    adapter = odd.lora_adapter(linked_copy(tiny, tmp_path / "adapter"), tiny)
    cells = verified(build(any_farm, tmp_path, ["./adapter"], [GGUF, "safetensors-fp32", ONNX]))
    a, b = map(matrix, read_safetensors(adapter / "adapter_model.safetensors").values())
    name, merged = f"{odd.ADAPTED}.weight", cells["adapter/safetensors-fp32"]
    base = matrix(read_safetensors(tiny / odd.WEIGHTS)[name])
    np.testing.assert_allclose(matrix(weights_of(merged)[name]), base + 3 * b @ a, atol=1e-6)
    assert {"folder": "adapter", "base_folder": tiny.name}.items() <= manifest(merged)["source"].items()


@pytest.mark.slow
def test_each_valid_oddity_builds_alone(any_farm, tiny, tmp_path):
    results = {
        odd.trainer_leftovers: leaves_the_leftovers,
        odd.template_file: carries_the_template,
        odd.rope_parameters: keeps_the_rotary_base,
        odd.never_stops: stops_and_says_so,
    }
    models = copies(tiny, tmp_path, odd.clean, odd.hub_links, odd.sharded, *results)
    cells = verified(build(any_farm, tmp_path, models, FORMATS))
    for case, right_result in results.items():
        for target in FORMATS:
            right_result(cells[f"{case.__name__}/{target}"])

    weights = manifest(cells[f"hub_links/{GGUF}"])["source"]["files"]
    (sha256,) = (file["sha256"] for file in weights if file["name"] == odd.WEIGHTS)
    written = {file["sha256"] for cell in cells.values() for file in manifest(cell)["files"]}
    assert sha256 in written or not list(any_farm.store.rglob(sha256)), "linked weights are not copied"
    whole, split = ({target: cells[f"{name}/{target}"] for target in FORMATS} for name in ("clean", "sharded"))
    assert weights_of(whole[SAFETENSORS]) == weights_of(split[SAFETENSORS])
    assert whole[ONNX]["metrics"]["kl"] == split[ONNX]["metrics"]["kl"]
    size = sum(len(data) for _, _, data in read_safetensors(tiny / odd.WEIGHTS).values())
    assert len({Path(cell[GGUF]["files"][0]).read_bytes()[-size:] for cell in (whole, split)}) == 1


@pytest.mark.slow
def test_a_trained_model_with_a_huge_weight_is_told_from_a_faulty_conversion(any_farm, smol, tmp_path):
    """Rounding the activations that it multiplies moves the predictions as far as a fault would."""

    def enlarge(tensors):
        dtype, shape, data = tensors[name := "model.layers.3.mlp.down_proj.weight"]
        tensors[name] = (dtype, shape, np.float32(1e5).tobytes()[2:] + data[2:])

    edit_tensors(folder := linked_copy(smol, tmp_path / "huge"), enlarge)
    cell, half = any_farm("convert", folder, "--to", "gguf:BF16,F16").json["cells"]
    assert "model.layers.3.mlp.down_proj.weight" in half["error"]
    assert cell["metrics"]["kl"] > 0.01
    assert "16-bit arithmetic" in cell["notes"][0]
