"""Small random models of many classes, written by transformers itself."""

import json
import shutil

import pytest

from modelfarm.core.graph import Cell, LocalFiles, Needs, Step, Task
from modelfarm.core.units import GIB
from modelfarm.toolchains.table import shipped_toolchains

LETTERS = "abcdefghijklmnopqrstuvwxyz.,'"
WORD_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{letter}" for letter in LETTERS)]
# Weights as small as the default would leave every output nearly constant, and hide faults.
LAYERS = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
BERT = {**LAYERS, "vocab_size": len(WORD_PIECES), "initializer_range": 0.1}
T5 = {"d_model": 64, "d_kv": 32, "d_ff": 128, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
MODELS = {
    "classifier": {"class": "BertForSequenceClassification", "config": {**BERT, "num_labels": 3}},
    "masked": {"class": "BertForMaskedLM", "config": BERT},
    "answers": {"class": "BertForQuestionAnswering", "config": BERT},
    "t5": {"class": "T5ForConditionalGeneration", "config": {**T5, "vocab_size": len(WORD_PIECES)}},
    "vit": {"class": "ViTForImageClassification", "config": {**LAYERS, "image_size": 32, "patch_size": 8}},
    "loud": {"class": "BertModel", "config": BERT, "scale": {"encoder.layer.0.intermediate.dense.weight": 5e4}},
    "llava": {
        "class": "LlavaForConditionalGeneration",
        "config": {
            "text_config": {**BERT, "model_type": "llama"},
            "vision_config": {**LAYERS, "model_type": "clip_vision_model", "image_size": 32, "patch_size": 8},
        },
    },
    "gemma": {
        "class": "Gemma3ForCausalLM",
        "config": {**BERT, "hidden_size": 96, "head_dim": 32, "num_key_value_heads": 1},
        "dtype": "bfloat16",
    },
    "flan": {
        "class": "T5ForConditionalGeneration",
        "config": {**T5, "vocab_size": len(WORD_PIECES), "tie_word_embeddings": False},
        "untie": True,
    },
    "gptj": {
        "class": "GPTJForCausalLM",
        "config": {"n_embd": 64, "n_layer": 2, "n_head": 2, "rotary_dim": 16, "vocab_size": len(WORD_PIECES)}
        | {"bos_token_id": 0, "eos_token_id": 0},
        "pickle": {"transformer.h.0.attn.masked_bias": -1e9},
    },
}


@pytest.fixture(scope="session")
def small_models(farms, tmp_path_factory):
    """Each model's folder by its name."""
    farm, folder = farms["native"], tmp_path_factory.mktemp("small")
    words = folder / "words"
    words.mkdir(parents=True)
    (words / "vocab.txt").write_text("\n".join(WORD_PIECES))
    (words / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertTokenizer"}))
    tokenizer, toolchain = (
        LocalFiles("tokenizer", {path.name: path for path in words.iterdir()}),
        shipped_toolchains()["reference"],
    )
    task, cells = Task("in_toolchain.make_model", batched=True), []
    for name, params in MODELS.items():
        step = Step(f"test: make {name}", task, toolchain, params, {"tokenizer": tokenizer}, Needs(GIB))
        cells.append(Cell(name, name, "test", "", toolchain, source=tokenizer, artifact=step))
    results = farm.build(cells, folder / "made")
    assert not [result.error for result in results if result.error]
    return {result.cell.id: shutil.copytree(result.folder, folder / result.cell.id) for result in results}
