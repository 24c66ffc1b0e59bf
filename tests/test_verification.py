"""Verification passes real models and rejects broken files."""

import struct
from dataclasses import replace

import pytest
from random_model import TOKENIZER_FILES, write_random_model

from farm import edit_json, edit_tensors, linked_copy, manifest
from modelfarm.backends.base import Graph
from modelfarm.core.graph import LocalFiles
from odd_models import never_stops


def swap(mapping, one, other):
    mapping[one], mapping[other] = mapping[other], mapping[one]


def wrong_rotary_base(folder):
    edit_json(folder / "config.json", lambda config: config.update(rope_theta=10000))


def swapped_tensors(folder):
    edit_tensors(folder, lambda tensors: swap(tensors, *(f"model.layers.{n}.mlp.up_proj.weight" for n in (14, 15))))


def wrong_tokenizer(folder):
    edit_json(folder / "tokenizer.json", lambda tokenizer: swap(tokenizer["model"]["vocab"], "Ġleft", "Ġright"))


def wrong_template(folder):
    edit_json(
        folder / "tokenizer_config.json",
        lambda c: c.update(chat_template=c["chat_template"].replace("helpful", "fast")),
    )


def failed_checks(result, out):
    assert result.status == "failed"
    assert not out.exists()
    return [line.partition(":")[0] for line in result.error.splitlines()[1:-2]]


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (wrong_rotary_base, "predictions"),
        (swapped_tensors, "predictions"),
        (wrong_tokenizer, "tokenizer"),
        (wrong_template, "chat template"),
    ],
)
def test_a_faulty_conversion_is_rejected(any_farm, smol, tmp_path, fault, check):
    """A converter's mistake is made by converting an altered copy, and comparing that with the true original."""
    fault(altered := linked_copy(smol, tmp_path / "altered"))
    (true,), (cell,) = any_farm.planned(smol, "Q8_0", name="smol"), any_farm.planned(altered, "Q8_0")
    reference = {"reference": true.checks[0].inputs["reference"]}
    gate = replace(cell.checks[0], inputs={**cell.checks[0].inputs, **reference})
    cell = replace(cell, artifact=replace(cell.artifact, after=(gate,)), checks=(gate,))
    (result,) = any_farm.build([cell], tmp_path / "out")
    assert check in failed_checks(result, tmp_path / "out")


def patch_rotary_base(data):
    at = data.index(b"llama.rope.freq_base") + len("llama.rope.freq_base") + 4
    data[at : at + 4] = struct.pack("<f", 50000)


def swap_words(one, other):
    def patch(data):
        a, b = data.index(one), data.index(other)
        data[a : a + len(one)], data[b : b + len(other)] = other, one

    return patch


def as_token(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


@pytest.mark.parametrize(
    ("patch", "check"),
    [
        (patch_rotary_base, "metadata"),
        (swap_words(b"blk.14.ffn_up.weight", b"blk.15.ffn_up.weight"), "tensors"),
        (swap_words(as_token("Ġleft"), as_token("Ġlift")), "tokenizer"),
    ],
    ids=["rotary base", "swapped tensors", "tokenizer"],
)
def test_a_fault_is_told_from_loss_even_in_a_two_bit_file(farm, smol, tmp_path, patch, check):
    (cell,) = farm.planned(smol, "Q2_K", name="smol")
    (sound,) = farm.build([cell], tmp_path / "sound")
    assert sound.manifest["verdict"]["metrics"]["kl"] > 0.1, "heavy loss alone passes"
    patch(data := bytearray((sound.folder / "smol-Q2_K.gguf").read_bytes()))
    (tmp_path / "patched.gguf").write_bytes(data)
    patched = {"artifact": LocalFiles("patched", {"model.gguf": tmp_path / "patched.gguf"})}
    verify = replace(cell.checks[1], inputs={**cell.checks[1].inputs, **patched})
    (result,) = farm.build([replace(cell, checks=(verify,))], tmp_path / "out")
    assert check in failed_checks(result, tmp_path / "out")


def test_collapse_fails_its_cell_and_no_other(farms, docker, smol, tmp_path):
    farm = farms["docker"]  # whose llama.cpp has a two-bit type for rows of any length
    good, collapsed = farm.build(farm.planned(smol, ["Q8_0", "Q2_0"], name="smol"), tmp_path / "out")
    assert good.manifest["verdict"]["status"] == "verified"
    assert "collapsed" in collapsed.error


@pytest.mark.slow
def test_a_chat_model_that_would_never_stop_is_given_its_stop_token(any_farm, smol, tmp_path):
    never_stops(folder := linked_copy(smol, tmp_path / "endless"))
    (cell,) = any_farm("convert", folder, "--to", "gguf:BF16").ok().json["cells"]
    endings = [check["detail"] for check in manifest(cell)["verdict"]["checks"] if check["name"] == "end of reply"]
    assert "like the original's" in endings[-1]


def test_a_stop_token_that_only_rendering_shows_is_not_missed(any_farm, tiny, tmp_path):
    never_stops(folder := linked_copy(tiny, tmp_path / "endless"))
    hidden = "{% for m in messages %}{{ m.content ~ '<|over' ~ '|>' }}{% endfor %}"
    edit_json(folder / "tokenizer_config.json", lambda config: config.update(chat_template=hidden))
    assert "does not stop llama.cpp" in any_farm("convert", folder, "--to", "gguf:Q8_0").json["cells"][0]["error"]


def added_token(content):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": 49152, "content": content, "special": True, **flags}


def test_an_embedding_model_is_compared_by_cosine(farm):
    f16, q4 = farm("convert", "sentence-transformers/all-MiniLM-L6-v2", "--to", "gguf:f16,Q4_K_M").ok().json["cells"]
    assert f16["metrics"]["cosine"] > 0.9999 > q4["metrics"]["cosine"] > 0.95


def test_gpt2_keeps_its_float32_until_it_is_quantized(any_farm):
    (cell,) = any_farm("convert", "openai-community/gpt2", "--to", "gguf:Q8_0").ok().json["cells"]
    assert cell["verdict"] == "verified"
    assert manifest(cell)["steps"][0]["commands"][0][2:4] == ["--outtype", "f32"]


def test_sound_models_with_common_quirks_pass(any_farm, tiny, tmp_path):
    """Llama 3.1's dated template, Gemma 3's image token beyond the embedding, and DeepSeek's tokenizer class."""
    dated = "{{ date_string if date_string is defined else '26 Jul 2024' }} {{ strftime_now('%Y-%m-%d') }}"
    one, other = linked_copy(tiny, tmp_path / "one"), linked_copy(tiny, tmp_path / "other")
    edit_json(one / "tokenizer_config.json", lambda c: c.update(chat_template=dated + c["chat_template"]))
    edit_json(one / "tokenizer.json", lambda t: t["added_tokens"].append(added_token("<image_soft_token>")))
    edit_json(other / "tokenizer_config.json", lambda c: c.update(tokenizer_class="LlamaTokenizerFast"))
    (tmp_path / "m.yaml").write_text("models: [./one, ./other]\ntargets: {format: gguf, precision: BF16}")
    cells = any_farm("build", tmp_path / "m.yaml").ok().json["cells"]
    assert [(cell["verdict"], cell["notes"]) for cell in cells] == [("verified", [])] * 2


def test_a_sentencepiece_model_with_a_padded_embedding_passes(any_farm, tiny, tmp_path):
    (cell,), like = any_farm.planned(tiny, "F16"), linked_copy(tiny, tmp_path / "like")
    mistral = {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "vocab_size": 1088}
    edit_json(like / "config.json", lambda config: config.update(mistral))
    folder = write_random_model(tmp_path / "pieces", like, layers=1, width=256, hidden=256)
    trained = any_farm.run_task(
        "sentence_pieces", cell, {}, {"texts": Graph().texts("calibration.txt")}, tmp_path / "t"
    )
    for name in TOKENIZER_FILES:
        (folder / name).unlink()
    (folder / "tokenizer.model").symlink_to(trained.folder / "tokenizer.model")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer", "add_bos_token": true}')
    assert any_farm("convert", folder, "--to", "gguf:BF16").ok().json["cells"][0]["verdict"] == "verified"
