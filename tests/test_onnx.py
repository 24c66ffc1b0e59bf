from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm import SMOL, edit_json, linked_copy, manifest, modelfarm
from harness.closeness import Comparison
from harness.verdict import Verdict


def check_names(cell):
    return [check["name"] for check in manifest(cell)["verdict"]["checks"]]


def test_three_precisions_share_one_export_and_are_run_at_several_shapes(farm, small_models):
    ran = farm("convert", small_models["classifier"], "--to", "onnx:fp32,fp16,int8").ok()
    full, half, eighth = cells = ran.json["cells"]
    exports = {step["key"] for cell in cells for step in manifest(cell)["steps"] if "export" in step["label"]}
    assert len(exports) == 1
    assert check_names(full) == ["tokenizer", "logits at 1x9", "logits at 3x32 padded", "logits at 2x96 padded"]
    assert full["size"] > 1.4 * half["size"] > 1.4 * eighth["size"]
    errors = [cell["metrics"]["relative_error"] for cell in cells]
    assert errors == sorted(errors)
    assert all(cell["metrics"]["latency_ms"] > 0 < cell["metrics"]["pytorch_latency_ms"] for cell in cells)


@pytest.mark.parametrize(
    ("model", "graphs"),
    [
        ("t5", ["decoder_model", "decoder_with_past_model", "encoder_model"]),
        ("vit", ["model"]),
        pytest.param("answers", ["model"], marks=pytest.mark.slow),
        pytest.param("masked", ["model"], marks=pytest.mark.slow),
        pytest.param("flan", ["decoder_model", "decoder_with_past_model", "encoder_model"], marks=pytest.mark.slow),
        pytest.param("gptj", ["model"], marks=pytest.mark.slow),
    ],
)
def test_other_kinds_of_model(farms, small_models, model, graphs):
    (cell,) = farms["native"]("convert", small_models[model], "--to", "onnx:fp16").ok().json["cells"]
    assert cell["verdict"] == "verified"
    assert sorted(path.stem for path in Path(cell["path"]).glob("*.onnx")) == graphs


@pytest.mark.parametrize("runtime", ["native", pytest.param("docker", marks=pytest.mark.slow)])
def test_torch_1_4_exports_at_opset_11(farms, request, runtime, small_models):
    if runtime == "docker":
        request.getfixturevalue("docker")
    ran = farms[runtime]("convert", small_models["classifier"], "--to", "onnx:fp32", "--toolchain", "torch-1.4").ok()
    found = manifest(ran.json["cells"][0])
    (versions,) = [step["versions"] for step in found["steps"] if "export" in step["label"]]
    assert (versions["torch"], versions["transformers"], versions["onnx"]) == ("1.4.0", "3.0.2", "1.7.0")
    assert (found["artifact"]["opset"], found["verdict"]["status"]) == (11, "verified")


def test_weights_beside_the_graph_are_read_by_later_steps_and_exported_as_a_file_of_their_own(
    farms, small_models, tmp_path
):
    """optimum's switch does for a small model what it does unasked past 2 GB."""
    (tmp_path / "m.yaml").write_text(
        f"models: {small_models['classifier']}\n"
        "toolchains: {beside: {extends: optimum-0.1, env: {FORCE_ONNX_EXTERNAL_DATA: 1}}}\n"
        "targets: {format: onnx, precision: [fp32, int8], toolchain: beside}"
    )
    full, _ = farms["native"]("build", tmp_path / "m.yaml").ok().json["cells"]
    assert Path(full["path"], "model.onnx_data").lstat().st_nlink == 1


def test_activations_that_would_overflow_on_a_gpu_fail_the_fp16_cell(farms, small_models):
    (cell,) = farms["native"]("convert", small_models["loud"], "--to", "onnx:fp16").json["cells"]
    assert "activations: the largest is" in cell["error"]
    assert "encoder.layer.0" in cell["error"]


def test_a_decoder_exported_with_the_wrong_rotary_base_is_rejected(farms, tiny, tmp_path):
    """The exporter's mistake is made by exporting an altered copy, and comparing that with the true original."""
    farm, altered = farms["native"], linked_copy(tiny, tmp_path / "altered")
    edit_json(altered / "config.json", lambda config: config.update(rope_theta=10000))
    (true,), (cell,) = (farm.planned(folder, "fp32", format="onnx") for folder in (tiny, altered))
    check = replace(cell.checks[0], inputs={**cell.checks[0].inputs, "reference": true.checks[0].inputs["reference"]})
    (result,) = farm.build([replace(cell, checks=(check,))], tmp_path / "out")
    assert "predictions at 1x256: KL" in result.error
    assert "KV cache at 2x160 padded: KL" in result.error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [(["--opset", "30"], 2, "writes opsets 14 to 20"), (["--toolchain", "torch-1.4"], 1, "Choose optimum-0.1")],
)
def test_what_an_exporter_cannot_do_is_refused_before_any_step(tiny, tmp_path, options, status, words):
    ran = modelfarm("convert", tiny, "--to", "onnx:fp32", *options, "--store", tmp_path / "store", cwd=tmp_path)
    assert (ran.status, ran.started) == (status, [])
    assert words in ran.err


@given(st.integers(0, 2), st.integers(0, 5), st.sampled_from([np.nan, np.inf, 3.0]), st.sampled_from(["fp32", "fp16"]))
def test_one_wrong_token_fails_a_comparison_unless_it_is_padding(row, column, wrong, precision):
    mask = np.arange(6) < np.array([[6], [4], [2]])
    expected = np.random.default_rng(0).standard_normal((3, 6, 8), np.float32)
    found, verdict = expected.copy(), Verdict()
    found[row, column] += wrong
    inputs = {"input_ids": mask, "attention_mask": mask}
    Comparison(verdict, precision).outputs(inputs, {"last_hidden_state": expected}, {"last_hidden_state": found})
    assert bool(verdict.faults) == mask[row, column]


@pytest.mark.slow
@pytest.mark.parametrize("model", [SMOL, "google-t5/t5-small", "microsoft/resnet-50", "openai-community/gpt2"])
def test_trained_models_verify_in_every_precision(any_farm, model):
    cells = any_farm("convert", model, "--to", "onnx:fp32,fp16,int8", "--to", "safetensors:fp16").ok().json["cells"]
    assert [cell["verdict"] for cell in cells] == ["verified"] * 4
