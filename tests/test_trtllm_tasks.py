"""The parts of TensorRT-LLM's tasks that need none of NVIDIA's programs."""

import json
import math
import sys

import numpy as np
import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.grpc.model_config_pb2 import ModelConfig

from farm import ROOT
from harness.step import Job, Step, StepError
from modelfarm.core.paths import IMAGES
from test_trtllm_plan import TRITONS, plan
from trtllm.tasks import verify_answers
from trtllm.tasks.calibration import passages, write_datasets
from trtllm.tasks.repository import filled
from trtllm.tasks.validation import checkpoint_faults, engine_faults

sys.path.append(str(ROOT / "tests/stand_ins/trtllm"))
from stand_in_image import MODELS, placeholders, template

SMALL = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
SMALL |= {"num_hidden_layers": 2, "vocab_size": 100}
# On each of two ranks, in int8: inputs first.
MATRICES = {"attention.qkv": [256, 256], "attention.dense": [128, 256], "mlp.fc": [256, 256], "mlp.gate": [256, 256]}
MATRICES["mlp.proj"] = [256, 256]


@pytest.mark.parametrize("toolchain", TRITONS)
def test_each_releases_templates_are_filled_and_parse(toolchain):
    values = plan(toolchain=toolchain).folder.layers[0].node.params["values"]
    for model in MODELS:
        text = filled(template(model, TRITONS[toolchain]), values)
        config = text_format.Parse(text, ModelConfig())
        needed = [word for word in placeholders(model, TRITONS[toolchain]).values() if word.endswith("+")]
        assert "${" not in text and config.max_batch_size == 8
        assert {word.rstrip("+").partition(":")[0] for word in needed} <= set(config.parameters)


def test_an_unknown_placeholder_outside_the_parameters_is_refused():
    with pytest.raises(StepError, match="ask for novelty"):
        filled("max_batch_size: ${novelty}\n", {})


def test_a_template_that_leaves_out_the_start_token_is_corrected():
    text = filled('parameters { key: "add_special_tokens" value: { string_value: "False" } }', {})
    assert text_format.Parse(text, ModelConfig()).parameters["add_special_tokens"].string_value == "true"


def write_rank(path, tensors):
    header, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        size = math.prod(shape) * (1 if dtype == "I8" else 2)
        header[f"transformer.{name}"] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + size]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(end))


@pytest.fixture
def built():
    """An int8 engine step of two ranks, and the config and tensors that its checkpoint should have."""
    config = {"dtype": "float16", **SMALL, "rotary_base": 1e5, "rotary_scaling": {"type": "linear", "factor": 4}}
    config |= {"mapping": {"tp_size": 2}, "quantization": {"quant_algo": "W8A16"}}
    tensors = {"vocab_embedding.weight": ("F16", [100, 256]), "ln_f.weight": ("F16", [256])}
    for name, shape in ((f"layers.{layer}.{name}", shape) for layer in (0, 1) for name, shape in MATRICES.items()):
        tensors |= {f"{name}.weight": ("I8", shape), f"{name}.per_channel_scale": ("F16", shape[1:])}
    return plan(SMALL, precision="int8", tensor_parallel=2).artifact.params, config, tensors


def faults(folder, params, config, tensors):
    (folder / "config.json").write_text(json.dumps(config))
    for rank in (0, 1):
        write_rank(folder / f"rank{rank}.safetensors", tensors)
    return list(checkpoint_faults(folder, params["expected"]))


@pytest.mark.parametrize(
    ("in_config", "in_tensors", "fault"),
    [
        ({"quantization": {}}, {}, "quant_algo is None, not W8A16"),
        ({"dtype": "bfloat16"}, {}, "dtype is bfloat16"),
        ({"mapping": {}}, {}, "tp_size is 1, not 2"),
        ({"rotary_base": 10000}, {}, "rotary_base is 10000"),
        ({"rotary_scaling": None}, {}, "rotary_scaling is lost"),
        ({}, {"layers.1.mlp.gate.weight": None}, "mlp.gate.weight is missing"),
        ({}, {"layers.1.mlp.fc.weight": ("F16", [256, 256])}, "is F16 [256, 256]"),
        ({}, {"layers.0.attention.qkv.weight": ("I8", [256, 512])}, "is I8 [256, 512]"),
        ({}, {"layers.0.mlp.proj.per_channel_scale": None}, "has no scales"),
        ({}, {"layers.2.input_layernorm.weight": ("F16", [256])}, "3 layers, not 2"),
        ({}, {"vocab_embedding.weight": None}, "vocab_embedding"),
    ],
)
def test_a_wrong_checkpoint_is_found_from_its_files(built, tmp_path, in_config, in_tensors, fault):
    params, config, tensors = built
    assert faults(tmp_path, params, config, tensors) == []
    changed = {name: tensor for name, tensor in (tensors | in_tensors).items() if tensor}
    assert fault in faults(tmp_path, params, config | in_config, changed)[0]


def test_a_short_or_missing_rank_is_found(built, tmp_path):
    faults(tmp_path, *built)
    rank = tmp_path / "rank1.safetensors"
    rank.write_bytes(rank.read_bytes()[:-1])
    with pytest.raises(StepError, match="cut short"):
        list(checkpoint_faults(tmp_path, built[0]["expected"]))
    rank.unlink()
    with pytest.raises(StepError, match=r"rank0\.safetensors was written, not rank0\.safetensors, rank1"):
        list(checkpoint_faults(tmp_path, built[0]["expected"]))


def test_an_engine_must_have_the_limits_and_size_that_were_asked_for(built, tmp_path):
    params, config, _ = built
    limits = {"max_batch_size": 8, "max_input_len": 2048, "max_seq_len": 3000, "plugin_config": {"gemm_plugin": None}}
    engine = {"version": "1.1.0", "pretrained_config": config, "build_config": limits}
    (tmp_path / "config.json").write_text(json.dumps(engine))
    (tmp_path / "rank0.engine").write_bytes(bytes(1 << 20))
    (tmp_path / "rank1.engine").write_bytes(bytes(9))
    assert list(engine_faults(tmp_path, params, "1.2.1")) == [
        "version is 1.1.0, not 1.2.1",
        "max_output_len is 952, not 2048",
        "gemm_plugin is None, not float16",
        "rank1.engine has 9 bytes, and its weights alone take 589824",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_calibration_text_gives_the_same_rows_however_it_was_saved(tmp_path, encoding):
    text = (IMAGES / "texts/calibration.txt").read_text("utf-8")
    (tmp_path / "calibration.txt").write_text(text, encoding, newline="\r\n")
    write_datasets(tmp_path, tmp_path, 128)
    rows = [json.loads(row)["article"] for row in (tmp_path / "ccdv/cnn_dailymail/rows.jsonl").read_text().splitlines()]
    assert len(rows) == 512 and set(rows) == set(passages(IMAGES / "texts", 128))


@given(length=st.integers(1000, 50_000), most=st.integers(1, 20))
def test_passages_are_equally_long_and_spread_over_the_text(tmp_path_factory, length, most):
    folder = tmp_path_factory.getbasetemp()
    (folder / "calibration.txt").write_text("".join(chr(0x10000 + index) for index in range(length)), "utf-8")
    found = passages(folder, most)
    assert len({len(passage) for passage in found}) == 1 and len(found) <= most
    assert len(set("".join(found))) == len("".join(found))
    assert ord(found[-1][0]) - 0x10000 >= length - length // len(found) - 1


@pytest.mark.parametrize(("second", "error"), [(1, None), (2, "KV cache: regret 5.0000")])
def test_a_fault_in_the_kv_cache_alone_is_found(tmp_path, second, error):
    """The original counts upwards, as its passage does."""
    chunk, positions = list(range(64)), range(32, 63)
    np.save(tmp_path / "logprobs.npy", np.array([[np.where(np.arange(70) == at + 1, 0, -5) for at in positions]], "f4"))
    (tmp_path / "reference.json").write_text(json.dumps({"chunks": [chunk], "generation": {}}))
    answers = {"choices": [[at + 1, at + 1 + second] for at in positions], "reply": [], "text": ""}
    (tmp_path / "answers.json").write_text(json.dumps(answers | {"is_own_prompt": True}))
    job = Job({"lossless": True, "notes": []}, tmp_path)
    verify_answers.run(Step([job], {"reference": tmp_path, "answers": tmp_path}, 1, 0))
    assert job.result["metrics"] == {"regret": 0, "top1": 1}
    assert [check["name"] for check in job.result["checks"]] == ["predictions", "KV cache"]
    assert error in job.error if error else not job.error
