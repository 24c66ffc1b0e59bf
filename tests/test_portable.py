"""Configs that transformers 5 wrote mean the same to transformers 4."""

import json
from dataclasses import replace

import pytest

from modelfarm.backends.base import Graph
from modelfarm.sources.portable import keep_rotary_base, make_portable
from modelfarm.sources.texts import Texts
from modelfarm.toolchains.table import default_toolchain

SMALL = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "vocab_size": 8,
    "pad_token_id": 0,
    "max_position_embeddings": 4096,
}
BASE = {"rope_type": "default", "rope_theta": 777.0}
LONGER = {**BASE, "factor": 4.0, "original_max_position_embeddings": 1024}
LONGROPE = {**BASE, "rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [2.0] * 8}
LAYERS = {"layer_types": ["full_attention", "sliding_attention"]}


def model(model_type, rope, **more):
    return {**SMALL, "model_type": model_type, "rope_parameters": rope, **more}


def layered(model_type, full):
    return model(model_type, {"full_attention": full, "sliding_attention": {**BASE, "rope_theta": 55.0}}, **LAYERS)


CONFIGS = {
    "default": model("llama", BASE),
    "linear": model("llama", {**BASE, "rope_type": "linear", "factor": 2.0}),
    "dynamic": model("llama", {**BASE, "rope_type": "dynamic", "factor": 2.0}),
    "yarn": model("qwen2", {**LONGER, "rope_type": "yarn"}),
    "llama3": model("llama", {**LONGER, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}),
    "longrope": model("phi3", LONGROPE, original_max_position_embeddings=1024),
    "partial": model("stablelm", {**BASE, "partial_rotary_factor": 0.5}),
    "neox": model("gpt_neox", {**BASE, "partial_rotary_factor": 0.5}),
    "modernbert": layered("modernbert", BASE),
    "nested": {
        "model_type": "gemma3",
        "text_config": layered("gemma3_text", {**BASE, "rope_type": "linear", "factor": 8.0}),
    },
}


def portable(name, value, **others):
    texts = Texts({key: json.dumps(content).encode() for key, content in {name: value, **others}.items()})
    list(keep_rotary_base(texts))
    make_portable(texts)
    return texts


@pytest.mark.slow
def test_both_versions_take_the_same_frequencies(any_farm, tiny, tmp_path):
    texts = {f"{name}.json": json.dumps(config).encode() for name, config in CONFIGS.items()}
    texts |= {
        f"{name}-portable.json": portable("config.json", c).contents["config.json"] for name, c in CONFIGS.items()
    }
    (cell,), read = any_farm.planned(tiny, "F16"), {}
    for backend in ("reference", "onnx_export"):
        like = replace(cell, toolchain=default_toolchain(backend, any_farm.runtime))
        ran = any_farm.run_task("rotary", like, {}, {"configs": Graph().view(texts=texts)}, tmp_path / backend)
        read[ran.manifest["artifact"]["version"][0]] = ran.manifest["artifact"]["read"]
    for name in CONFIGS:
        meant = read["5"][name]
        assert read["4"][name] != meant, f"transformers 4 reads {name} rightly anyway"
        assert read["4"][f"{name}-portable"] == read["5"][f"{name}-portable"] == meant, name


@pytest.mark.parametrize("name", CONFIGS)
def test_making_a_config_portable_twice_changes_nothing(name):
    once = portable("config.json", CONFIGS[name]).json("config.json")
    assert once != CONFIGS[name]
    assert portable("config.json", once).json("config.json") == once


def test_scaling_added_by_hand_keeps_the_base():
    config = portable("config.json", model("qwen2", BASE, rope_scaling={"type": "yarn", "factor": 4.0})).json(
        "config.json"
    )
    assert config["rope_theta"] == config["rope_parameters"]["rope_theta"] == 777
    assert config["rope_scaling"]["factor"] == config["rope_parameters"]["factor"] == 4


def test_a_tokenizer_is_said_in_the_older_words():
    pieces = {"model": {"type": "WordPiece", "vocab": {"b": 1, "a": 0}}}
    given = {"tokenizer_class": "TokenizersBackend", "extra_special_tokens": ["a"]}
    texts = portable("tokenizer_config.json", given, **{"tokenizer.json": pieces})
    assert texts.json("tokenizer_config.json") == {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "additional_special_tokens": ["a"],
        "model_input_names": ["input_ids", "attention_mask"],
    }
    assert texts.text("vocab.txt") == "a\nb\n"
