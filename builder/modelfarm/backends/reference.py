"""The step that runs the original model, once for all formats."""

from __future__ import annotations

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Needs, Step, Task
from modelfarm.core.units import MIB
from modelfarm.sources.shape import EMBEDDING, GENERATION, TEXT_TO_TEXT, Shape
from modelfarm.toolchains.table import shipped_toolchains

from .base import Graph, Source

OBSERVE = Task("reference.tasks.observe")
CHUNK_TOKENS = 256
_PREDICT_TOKENS = (GENERATION, TEXT_TO_TEXT, "fill-mask")


def useful_cpus(shape: Shape) -> int:
    """Beyond this, a small model's threads mostly wait for each other."""
    return max(4, shape.weights // 30_000_000)


def transformers_memory(shape: Shape) -> int:
    """torch, transformers and the model's tokenizer."""
    return 330 * MIB + 1200 * shape.vocabulary


def running_needs(shape: Shape) -> Needs:
    """Of a step that runs the model in transformers, with its weights mapped."""
    logits = 4 * CHUNK_TOKENS * shape.vocabulary if shape.task in _PREDICT_TOKENS else 0
    activations = 128 * CHUNK_TOKENS * shape.width if "image" not in str(shape.task) else 200 * MIB
    return Needs(
        memory=transformers_memory(shape) + 60 * MIB + logits + activations,
        mapped=shape.weight_bytes,
        output=logits,
        scratch=shape.weight_bytes if shape.has_experts else 0,
        cpus=useful_cpus(shape),
    )


def model_params(source: Source) -> dict[str, object]:
    """What a task needs to load the model."""
    if not source.shape.task:
        raise FarmError(
            f"it is {source.shape.kind}, and modelfarm has no inputs to verify such a model with.\n"
            "Pass --no-verify to build it unchecked."
        )
    return {"task": source.shape.task, "trust_remote_code": source.model.trust_remote_code}


def reference_step(source: Source, graph: Graph) -> Step:
    inputs = {**source.original, "texts": graph.texts("probes.json", "verification.txt")}
    toolchain = shipped_toolchains()["reference-peft" if "adapter" in inputs else "reference"]
    params = {**model_params(source), "embeds": source.shape.kind == EMBEDDING}
    label = f"{source.model.name}: reference"
    return graph.add(Step(label, OBSERVE, toolchain, params, inputs, running_needs(source.shape)))
