"""The step that runs the original model, once for all formats."""

from __future__ import annotations

from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Needs, Step, Task
from modelfarm.core.units import MIB
from modelfarm.sources.shape import CAUSAL, EMBEDDING, Shape
from modelfarm.toolchains.table import shipped_toolchains

from .base import Graph, Source

OBSERVE = Task("reference.tasks.observe")
CHUNK_TOKENS = 256


def useful_cpus(shape: Shape) -> int:
    """Beyond this, a small model's threads mostly wait for each other."""
    return max(4, shape.weights // 30_000_000)


def transformers_memory(shape: Shape) -> int:
    """torch, transformers and the model's tokenizer."""
    return 330 * MIB + 1200 * shape.vocabulary


def reference_step(source: Source, graph: Graph) -> Step:
    shape = source.shape
    if shape.kind not in (CAUSAL, EMBEDDING):
        raise FarmError(
            f"it is {shape.kind}, and only causal language models and embedding models can be verified.\n"
            "Pass --no-verify to build it unchecked."
        )
    logits = 4 * CHUNK_TOKENS * shape.vocabulary if shape.kind == CAUSAL else 0
    activations = 128 * CHUNK_TOKENS * shape.width
    needs = Needs(
        memory=transformers_memory(shape) + 60 * MIB + logits + activations,
        mapped=shape.weight_bytes,
        output=logits,
        scratch=shape.weight_bytes if shape.has_experts else 0,
        cpus=useful_cpus(shape),
    )
    params = {"kind": shape.kind, "trust_remote_code": source.model.trust_remote_code}
    inputs = {**source.original, "texts": graph.texts("probes.json", "verification.txt")}
    toolchain = shipped_toolchains()["reference"]
    return graph.add(Step(f"{source.model.name}: reference", OBSERVE, toolchain, params, inputs, needs))
