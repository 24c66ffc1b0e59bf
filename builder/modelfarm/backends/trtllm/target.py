"""The `trtllm` target: its options, and the cell that they give."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from modelfarm.backends.base import Graph, Source, Switches
from modelfarm.backends.nvidia import NvidiaTarget
from modelfarm.backends.reference import CHUNK_TOKENS
from modelfarm.core.errors import FarmError
from modelfarm.core.graph import Cell
from modelfarm.matrix.entries import ExistingFile

from . import serving
from .checks import engine_checks, verify_answers, verify_weights
from .network import Network, network_of
from .order import Order
from .precisions import DTYPES, PRECISIONS, SPELLINGS
from .refusals import refuse_the_impossible
from .releases import builds_engines
from .steps import Steps

_BATCH = 8
_LENGTH = 2048
_MOST_RANKS = 64


def _one_of(*names: str) -> AfterValidator:
    def spelled(typed: str) -> str | None:
        if typed.lower() in ("auto", "none"):
            return None
        if SPELLINGS.get(typed.upper()) not in names:
            raise ValueError(f"`{typed}` cannot be used here. Choose from {', '.join(names)}, auto.")
        return SPELLINGS[typed.upper()]

    return AfterValidator(spelled)


class TrtllmTarget(NvidiaTarget):
    backend: ClassVar[str] = "trtllm"
    precisions: ClassVar[dict[str, str]] = SPELLINGS

    dtype: Annotated[str, _one_of("fp16", "bf16")] | None = Field(None, description="Of what stays unquantized.")
    kv_cache: Annotated[str, _one_of("int8", "fp8")] | None = Field(None, description="Quantize it to int8 or fp8.")
    calibration: ExistingFile | None = Field(None, description="Your own UTF-8 text to calibrate on.")
    tensor_parallel: int = Field(1, ge=1, le=_MOST_RANKS, description="GPUs that share each layer.")
    pipeline_parallel: int = Field(1, ge=1, le=_MOST_RANKS, description="Stages that share out the layers.")
    max_batch_size: int = Field(_BATCH, ge=1, description="Requests that run at once.")
    max_input_len: int | None = Field(None, ge=1, description="Tokens in a prompt.")
    max_output_len: int | None = Field(None, ge=1, description="Tokens in a reply.")
    gemm_plugin: bool = Field(True, description="Multiply matrices with NVIDIA's plugin.")
    prompt: str | None = Field(None, min_length=1, description="Its answer is kept, and compared between precisions.")
    baseline: bool = Field(True, description="Compare a quantized engine with an unquantized one.")

    def _calibration(self) -> ExistingFile | None:
        return self.calibration if self.kv_cache or PRECISIONS[self.precision].calibrated else None

    def _limit_words(self) -> list[str]:
        words = {
            f"batch{self.max_batch_size}": self.max_batch_size != _BATCH,
            f"in{self.max_input_len}": self.max_input_len,
            f"out{self.max_output_len}": self.max_output_len,
            "no-gemm-plugin": not self.gemm_plugin,
        }
        return [*(word for word, applies in words.items() if applies), *super().variant()]

    def variant(self) -> list[str]:
        text = self._calibration()
        own = [self.precision not in DTYPES and self.dtype, self.kv_cache and f"kv-{self.kv_cache}", text and text.stem]
        split = {"tp": self.tensor_parallel, "pp": self.pipeline_parallel}
        own += [f"{kind}{ranks}" for kind, ranks in split.items() if ranks > 1]
        return [*(word for word in own if word), *self._limit_words()]

    def meaning(self) -> object:
        return self.limits(), self._calibration(), self.prompt, self.baseline

    def _lengths(self, network: Network) -> tuple[int, int]:
        # These two kinds stretch the context that the config gives.
        context = int(network.context * (network.factor if network.scaling in ("linear", "dynamic") else 1))
        prompt = self.max_input_len or min(_LENGTH, context - (self.max_output_len or context // 2))
        reply = self.max_output_len or min(_LENGTH, context - prompt)
        if min(prompt, reply) < 1 or prompt + reply > context:
            raise FarmError(
                f"its context has {context} tokens, for the prompt and the reply together.\n"
                "Lower `max_input_len` or `max_output_len`."
            )
        return prompt, reply

    def plan(self, cell: Cell, source: Source, graph: Graph, switches: Switches) -> Cell:
        toolchain, network = cell.toolchain, network_of(source.config)
        on_cpu = "base" not in toolchain.row
        gpus = () if on_cpu else switches.gpus()
        architecture = self.architecture(toolchain, gpus)
        dtype = self.precision if self.precision in DTYPES else self.dtype or network.dtype
        parallel, limits = (self.tensor_parallel, self.pipeline_parallel), self._lengths(network)
        order = Order(
            network, architecture, self.precision, dtype, self.kv_cache, *parallel, self.max_batch_size, *limits,
            self.gemm_plugin,
        )  # fmt: skip
        refuse_the_impossible(order, toolchain, gpus)
        if switches.verify and not on_cpu:
            self._require_verifiable(order)
        steps = Steps(order, source, toolchain, graph, gpus, self.calibration, self.prompt, self._limit_words())
        if builds_engines(toolchain):
            checks = engine_checks(steps, self.baseline) if switches.verify else ()
            texts = serving.compose_files(serving.triton(order, toolchain), built_in=toolchain)
            folder = graph.view(steps.repository(), steps.engine(), texts=texts)
            return replace(cell, artifact=steps.engine(), folder=folder, checks=checks)
        checks = (verify_weights(steps) if on_cpu else verify_answers(steps),) if switches.verify else ()
        texts = serving.compose_files(serving.trtllm_serve(order, toolchain))
        folder = graph.view(steps.quantized(), steps.inspected(), texts=texts)
        return replace(cell, artifact=steps.inspected(), folder=folder, checks=checks)

    def _require_verifiable(self, order: Order) -> None:
        if self.max_kl is not None:
            raise FarmError("TensorRT-LLM gives its choices, from which no KL follows.\nUse `min_top1` for `max_kl`.")
        if order.input < CHUNK_TOKENS or order.output < 2:
            raise FarmError(
                f"verifying takes prompts of {CHUNK_TOKENS} tokens and replies of 2.\n"
                "Raise `max_input_len` or `max_output_len`, or pass --no-verify."
            )
