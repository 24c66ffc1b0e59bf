"""What is planned and refused for TensorRT-LLM. Nothing runs here but the stand-ins' argument parsers."""

import itertools
import json
import sys

import pytest

from farm import ROOT, modelfarm
from modelfarm.backends import FORMATS
from modelfarm.backends.base import Graph, Source, Switches
from modelfarm.backends.trtllm.precisions import PRECISIONS
from modelfarm.core.errors import FarmError, UsageError
from modelfarm.core.gpus import Gpu
from modelfarm.core.graph import Cell, LocalFiles, Step
from modelfarm.core.units import GIB
from modelfarm.matrix.document import Document
from modelfarm.matrix.load import load_matrix
from modelfarm.sources.resolve import Model
from modelfarm.sources.shape import CAUSAL, GENERATION, Shape
from modelfarm.toolchains.table import shipped_toolchains

sys.path.append(str(ROOT / "tests/stand_ins/trtllm"))
from stand_in_options import parser, scripts

TRITONS = {name: t.row["expects"]["tensorrt_llm"] for name, t in shipped_toolchains().items() if "triton" in name}
SIZES = {"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "num_hidden_layers": 32}
DEEPSEEK = {"architectures": ["LlamaForCausalLM"], **SIZES, "vocab_size": 32256, "max_position_embeddings": 16384}
DEEPSEEK |= {"rope_theta": 100000, "rope_scaling": {"type": "linear", "factor": 4.0}, "torch_dtype": "bfloat16"}
FOLDERS = {
    "llama": ["LlamaForCausalLM", "MistralForCausalLM"],
    "qwen": ["Qwen2ForCausalLM", "Qwen3ForCausalLM"],
    "gemma": ["GemmaForCausalLM", "Gemma2ForCausalLM", "Gemma3ForCausalLM"],
    "phi": ["PhiForCausalLM", "Phi3ForCausalLM"],
    "gpt": ["GPT2LMHeadModel", "GPTBigCodeForCausalLM", "Starcoder2ForCausalLM"],
}


def gpu(architecture=90, driver=590, memory=80 * GIB):
    return Gpu(f"GPU-{architecture}", "stand-in", architecture, memory, driver)


def plan(config=(), gpus=(), graph=None, **target):
    data = {"models": ["a/b"], "targets": [{"format": "trtllm", "precision": "fp16", **target}]}
    (request,) = load_matrix(Document("test", ROOT, data), FORMATS, "docker").requests
    graph, shape = (
        graph or Graph(),
        Shape(CAUSAL, GENERATION, 13 * GIB, 6_700_000_000, 32256, 4096, 32, "llama", False, False),
    )
    files = graph.add(LocalFiles("source", {}))
    source = Source(Model("b", "a/b"), shape, {**DEEPSEEK, **dict(config)}, files, {"source": files})
    cell = Cell(request.id, "b", "trtllm", request.target.precision, request.toolchain)
    return request.target.plan(cell, source, graph, Switches(gpus=lambda: gpus))


def checkpoint(cell):
    return cell.artifact.inputs["checkpoint"]


def test_the_shipped_workflow_shows_each_releases_commands(tiny, tmp_path):
    model = tmp_path / "deepseek-coder"
    model.mkdir()
    for name in ("model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        (model / name).symlink_to(tiny / name)
    config = json.loads((tiny / "config.json").read_bytes()) | {"rope_scaling": DEEPSEEK["rope_scaling"]}
    (model / "config.json").write_text(json.dumps(config))
    matrix = (ROOT / "matrices/trtllm.yaml").read_text().replace("deepseek-ai/deepseek-coder-6.7b-base", str(model))
    (tmp_path / "m.yaml").write_text(matrix)
    planned = modelfarm("plan", tmp_path / "m.yaml", "--json", "--runtime", "docker", "--store", tmp_path / "store")
    commands = {s["label"].split(": ")[1]: " ".join(s["commands"][0]) for s in planned.json["steps"] if s["commands"]}
    int8 = "--dtype float16 --use_weight_only --weight_only_precision int8"
    places = "--model_dir /in/source --output_dir /step/out0"
    assert (
        commands["convert int8 (triton-24.04)"] == f"python3 /app/examples/llama/convert_checkpoint.py {places} {int8}"
    )
    assert (
        f"/app/examples/models/core/llama/convert_checkpoint.py {places} {int8}"
        in commands["convert int8 (triton-26.04)"]
    )
    old, new = commands["build int8 (triton-24.04)"], commands["build int8 (triton-26.04)"]
    assert "--gemm_plugin float16" in old and "--max_output_len 2048" in old
    assert "--gemm_plugin float16" in new and "--max_seq_len 4096" in new and "--max_output_len" not in new


@pytest.mark.parametrize("toolchain", {version[:4]: name for name, version in TRITONS.items()}.values())
def test_every_command_that_is_planned_is_one_that_its_release_accepts(toolchain):
    version, converted = TRITONS[toolchain], set()
    shapes = [{"tensor_parallel": 2}, {"pipeline_parallel": 2, "gemm_plugin": False}]
    options = [{"precision": precision} for precision in PRECISIONS]
    options += [{"precision": p, "kv_cache": kv} for p in ("fp16", "fp8") for kv in ("int8", "fp8")]
    options += [{"precision": precision, **shape} for precision in ("int8", "fp8") for shape in shapes]
    models = [(folder, name) for folder, names in FOLDERS.items() for name in names]
    for (folder, name), option in itertools.product(models, options):
        try:
            cell = plan({"architectures": [name], "rope_scaling": None}, toolchain=toolchain, **option)
        except FarmError:
            continue
        ((_, script, *arguments),), ((_, *build),) = checkpoint(cell).commands, cell.artifact.commands
        program = scripts(version)[script.removeprefix("/app/")]
        assert program in (folder, "quantize")
        parser(program, version).parse_args(arguments)
        parser("build", version).parse_args(build)
        converted.add(program)
    early = {"0.8.0": {"qwen", "gemma", "phi", "gpt"}, "0.9.0": {"qwen", "gemma"}}
    absent = early.get(version, {"gemma"} if version in ("0.10.0", "0.11.0") else set())
    assert converted == {*FOLDERS, "quantize"} - absent


@pytest.mark.parametrize(
    ("program", "version", "flag"),
    [("build", "0.12.0", "--max_output_len"), ("build", "0.9.0", "--max_seq_len"), ("gemma", "0.15.0", "--tp_size")],
)
def test_the_stand_ins_reject_a_flag_that_their_release_lacks(program, version, flag):
    with pytest.raises(SystemExit):
        parser(program, version).parse_args([flag, "1"])


def test_only_the_oldest_converter_is_told_the_rotary_scaling():
    assert checkpoint(plan(toolchain="triton-24.02")).commands[0][-3:] == ["--rotary_scaling", "linear", "4.0"]
    assert "--rotary_scaling" not in checkpoint(plan(toolchain="triton-24.04")).commands[0]


@pytest.mark.parametrize(
    ("config", "target", "cause", "remedy"),
    [
        ({}, {"precision": "fp8", "gpu": "A100"}, "fp8 needs an sm89 GPU", "Set `precision` to int8 or int8-sq."),
        ({}, {"kv_cache": "fp8", "gpu": "A100"}, "fp8 needs an sm89 GPU", "Set `kv_cache` to int8."),
        ({}, {"precision": "bf16", "gpu": "T4", "toolchain": "triton-24.04"}, "bf16 needs an sm80", "to fp16"),
        ({}, {"gpu": "B200", "toolchain": "triton-24.04"}, "does not support sm100", "Choose triton-25.01"),
        ({"architectures": ["Qwen3ForCausalLM"]}, {"toolchain": "triton-24.04"}, "a Qwen3", "Choose triton-25.09"),
        ({"architectures": ["BloomForCausalLM"]}, {}, "cannot convert a Bloom", "No shipped toolchain"),
        ({"rope_scaling": {"rope_type": "llama3"}}, {"toolchain": "triton-24.04"}, "llama3", "Choose triton-24.08"),
        ({}, {"precision": "int8", "gpu": "B200"}, "no int8 engines for sm100", "this one has fp8"),
        ({}, {"precision": "awq", "gpu": "sm103"}, "no int4-awq engines", "Choose trtllm-1.3"),
        ({}, {"kv_cache": "int8", "gpu": "B200"}, "cannot have an int8 KV cache", "Set `kv_cache` to fp8."),
        ({}, {"precision": "fp8", "toolchain": "triton-24.04"}, "rotary scaling", "Choose triton-24.07"),
        ({"architectures": ["Gemma3ForCausalLM"]}, {}, "rotary scaling", "No shipped toolchain"),
        ({}, {"tensor_parallel": 3}, "32 heads", "Set `tensor_parallel` to 2 or 4."),
        ({}, {"pipeline_parallel": 5}, "32 layers", "Set `pipeline_parallel` to 2 or 4."),
        ({"architectures": ["GemmaForCausalLM"]}, {"pipeline_parallel": 2}, "no pipeline parallelism", "No shipped"),
        ({}, {"toolchain": "trtllm-1.3"}, "builds no engines", "Choose triton-26.07"),
        ({}, {"toolchain": "trtllm-1.3", "precision": "int8"}, "builds no engines", "has fp8 and int4-awq"),
        ({}, {"precision": "awq", "tensor_parallel": 8}, "blocks of 64", "a lower `tensor_parallel`"),
        ({}, {"max_input_len": 70000}, "context has 65536 tokens", "Lower `max_input_len`"),
        ({}, {"max_input_len": 100}, "prompts of 256 tokens", "--no-verify"),
        ({}, {"max_kl": 0.1}, "no KL", "min_top1"),
        ({"quantization_config": {"bits": 4}}, {}, "quantized already", "Name the model"),
    ],
)
def test_the_impossible_is_refused_with_the_nearest_that_works(config, target, cause, remedy):
    with pytest.raises(FarmError) as raised:
        plan(config, **target)
    first, second = str(raised.value).splitlines()
    assert cause in first and remedy in second


def test_a_driver_that_is_too_old_is_refused_with_the_last_release_that_runs_on_it():
    with pytest.raises(FarmError, match=r"driver 580 or later, and this machine has 550.\nChoose triton-25.10"):
        plan(gpus=[gpu(driver=550)], toolchain="triton-26.04")


def test_a_misspelt_kv_cache_is_a_mistake_in_the_matrix():
    with pytest.raises(UsageError, match="Choose from int8, fp8, auto"):
        plan(kv_cache="int4")


@pytest.mark.parametrize("toolchain", ["triton-26.04", "trtllm-1.3"])
def test_limits_do_not_convert_again(toolchain):
    options = {"graph": Graph(), "toolchain": toolchain, "precision": "fp8"}
    one, other = plan(**options), plan(**options, max_input_len=512, max_batch_size=2)
    assert checkpoint(one) is checkpoint(other) and one.artifact is not other.artifact and one.id != other.id


@pytest.mark.parametrize(("precision", "shared"), [("fp16", True), ("fp8", True), ("int8", False), ("int4", False)])
def test_the_gpu_is_in_the_key_of_engines_and_of_weight_only_checkpoints(precision, shared):
    ada, hopper = (plan(precision=precision, gpu=name) for name in ("sm89", "sm90"))
    assert ada.artifact.params["gpu"] == 89 and hopper.artifact.params["gpu"] == 90
    assert (checkpoint(ada).params == checkpoint(hopper).params) == shared


def test_a_quantized_engine_is_compared_with_an_unquantized_one_that_fits():
    def engines(**options):
        cell = plan(precision="int8", **options)
        built = [node for node in cell.nodes() if isinstance(node, Step) and node.task.module.endswith("build")]
        return len(built), cell.checks[-1].params["notes"]

    assert engines(gpus=[gpu()]) == (2, ())
    assert engines(gpus=[gpu()], baseline=False) == (1, ())
    assert engines(gpus=[gpu(memory=12 * GIB)]) == (
        1,
        ["It was not compared with fp16, which is too large for this GPU."],
    )


@pytest.mark.parametrize(
    ("name", "config", "toolchain", "served", "verified"),
    [
        ("Mistral", {}, "triton-24.04", "512", "512"),
        ("Phi3", {}, "triton-26.04", "512", "[512]"),
        ("Gemma2", {}, "triton-26.04", "512,16384", "[512, 16384]"),
        ("Gemma3", {"sliding_window_pattern": 3}, "triton-26.04", "512,512,16384", "[512, 512, 16384]"),
        ("Gemma3", {"layer_types": ["sliding_attention"] * 2}, "triton-26.04", "512,512", "[512, 512]"),
        ("Qwen2", {"use_sliding_window": False}, "triton-26.04", None, None),
        ("Mistral", {"sliding_window": None}, "triton-26.04", None, None),
    ],
)
def test_a_sliding_window_is_given_to_triton_and_to_verification(name, config, toolchain, served, verified):
    own = {"architectures": [f"{name}ForCausalLM"], "rope_scaling": None, "sliding_window": 512}
    cell = plan(own | config, toolchain=toolchain)
    assert cell.folder.layers[0].node.params["values"].get("max_attention_window_size") == served
    assert cell.checks[-1].inputs["answers"].commands[0][6:] == ([verified] if verified else [])


def test_default_lengths_fit_a_short_context():
    cell = plan({"architectures": ["GPT2LMHeadModel"], "rope_scaling": None, "max_position_embeddings": 1024})
    assert cell.artifact.params["limits"] == {"max_batch_size": 8, "max_input_len": 512, "max_output_len": 512}
