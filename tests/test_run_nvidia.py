"""NVIDIA's formats on stand-ins, which prove nothing about a GPU."""

import os
from dataclasses import replace

import pytest

import test_trtllm
from farm import ROOT
from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events
from modelfarm.core.gpus import Gpu
from modelfarm.core.paths import home
from modelfarm.runtimes.native.runtime import NativeRuntime
from modelfarm.store.artifact import open_artifact
from modelfarm.store.store import Store
from modelfarm.toolchains.table import shipped_toolchains
from modelfarm.using.asking import Answer, Sampling, ask
from modelfarm.using.instance import started
from modelfarm.using.models import Choices, Model
from modelfarm.using.programs import program_for
from modelfarm.using.wire import response_to
from served import answers, built, use
from stand_ins.tensorrt.machines import machine
from test_tensorrt import ACCEPT, on_stand_in  # noqa: F401

pytestmark = pytest.mark.slow
archives, model, on_triton = test_trtllm.archives, test_trtllm.model, test_trtllm.on_stand_in
GREEDY = Sampling(8, 0, 0, 1, 0, 1)


def answer(instance, prompt, sampling=GREEDY):
    found = Answer()
    assert "".join(ask(instance, prompt, sampling, found)) == found.text
    return found


def opened(farm, result, runtime):
    assert not result.error, result.error
    artifact = open_artifact(result.folder)
    choices = Choices(Store(farm.store), Events(), context=4096, cpus=1)
    return Model(artifact, program_for(artifact, result.cell.toolchain), runtime, choices)


@pytest.mark.parametrize(("name", "toolchain"), [("llama", "11.1"), ("t5", "11.1"), ("classifier", "7.0-ngc")])
def test_an_engine_answers_as_its_graph_does(farms, on_stand_in, small_models, tiny, tmp_path, name, toolchain):  # noqa: F811
    farm, runtime, source = farms["native"], NativeRuntime(), small_models.get(name, tiny)
    gpu = Gpu(f"GPU-serving-{os.getpid()}", "Tesla T4", 75, 1 << 34, 580)
    runtime.gpus = lambda: [gpu]
    shapes = {"batch_size": 1, "sequence_length": [1, 2, 4 if name == "llama" else 32]}
    shapes |= {"past_sequence_length": [0, 5, 40], "decoder_sequence_length": [1, 4, 30]}
    result = on_stand_in(source, f"tensorrt-{toolchain}", precision="fp32", shapes=shapes, time_pytorch_on="cpu")
    prompt, model = "one two three four five six", opened(farm, result, runtime)
    (graph,) = built(farm, source, "--to", "onnx:fp32", out=tmp_path / "graph")
    (expected,) = answers(
        farm, "run", graph, "-p", prompt, "--raw", "-n", 8, "--temperature", 0, "--frequency-penalty", 2
    )
    with started(model, model.resources()) as instance:
        with pytest.raises(FarmError, match=r"the engine takes input_ids in shapes|the context holds"):
            answer(instance, "a " * 100)
        for _ in range(2):
            assert answer(instance, prompt, replace(GREEDY, frequency_penalty=2)).text == expected["text"] != ""
    (home() / "gpus" / gpu.uuid).unlink()


def test_a_real_engine_needs_its_gpu(farms, small_models, tmp_path):
    options = ("--to", "tensorrt:fp16", "--gpu", "sm89", ACCEPT)
    (cell,) = built(farms["native"], small_models["classifier"], *options, out=tmp_path)
    done = use(farms["native"], "run", cell, "-p", "Hello", env=machine())
    assert done.returncode == 1 and "needs an sm89 GPU, and this machine has none" in done.stderr


class WithStandInServers(test_trtllm.WithPretendedGpus):
    def execute(self, launch, folder, session):
        servers = dict.fromkeys(("tritonserver", "trtllm-serve"), ROOT / "tests/stand_ins/triton_server.py")
        row = {**launch.toolchain.row, "env": {"PATH": "/in/servers:/usr/local/bin:/usr/bin"}}
        changes = {"inputs": {**launch.inputs, "servers": servers}, "toolchain": replace(launch.toolchain, row=row)}
        return super().execute(replace(launch, **changes), folder, session)


def test_triton_and_trtllm_serve_answer(farms, on_triton, model, tmp_path):
    farm, prompt = farms["docker"], [{"role": "user", "content": "Hello"}]
    (result,), _ = on_triton("26.04", verify=False, precision="fp32", max_output_len=6)
    engine = opened(farm, result, WithStandInServers())
    (original,) = built(farms["native"], model, "--to", "safetensors:fp32", out=tmp_path)
    (expected,) = answers(farms["native"], "run", original, "-p", "Hello", "-n", 6, "--temperature", 0)
    with started(engine, engine.resources()) as instance:
        found = answer(instance, prompt)
        assert (found.text, found.prompt_tokens, found.tokens) == (expected["text"], expected["prompt_tokens"], 6)
        with response_to(instance.socket, "/v2/models/ensemble/generate", {"text_input": "Hello"}) as response:
            assert b"/v2/models/ensemble/generate was given" in response.read()

    (cell,) = built(farms["native"], model, "--to", "trtllm:fp8", "--toolchain", "trtllm-1.3", out=tmp_path)
    refused = use(farm, "run", cell, "-p", "Hello")
    assert refused.returncode == 2 and "trtllm-1.3-cuda" in refused.stderr and ACCEPT in refused.stderr
    program = program_for(artifact := open_artifact(cell), shipped_toolchains()["trtllm-1.3"])
    checkpoint = replace(engine, artifact=artifact, program=replace(program, toolchain=result.cell.toolchain))
    with started(checkpoint, checkpoint.resources()) as instance:
        given = answer(instance, prompt).text
    assert given.startswith("/v1/chat/completions was given") and '"top_p": 1' in given and "samplers" not in given
