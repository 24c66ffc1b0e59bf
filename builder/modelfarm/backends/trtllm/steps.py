"""The steps that make one order's files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from modelfarm.backends.base import Graph, Source
from modelfarm.backends.folders import WEIGHT_FILES
from modelfarm.backends.nvidia import runs_on
from modelfarm.backends.reference import transformers_memory, useful_cpus
from modelfarm.core.gpus import Gpu, GpuNeed
from modelfarm.core.graph import Layer, Needs, Node, Step, Task, Toolchain
from modelfarm.core.units import GIB, MIB

from . import serving
from .order import Order
from .precisions import DTYPES, PRECISIONS, WEIGHT_ONLY
from .releases import (
    ENGINE,
    PASSAGES,
    REPOSITORY,
    build_command,
    convert_command,
    release_of,
)

CONVERT = Task("trtllm.tasks.convert")
BUILD = Task("trtllm.tasks.build")
LAY_OUT = Task("trtllm.tasks.repository")
QUANTIZE = Task("trtllm.tasks.quantize")
INSPECT = Task("trtllm.tasks.inspect_quantized")

# TensorRT-LLM's libraries and torch's CUDA context, before any weights.
LIBRARY_MEMORY = 4 * GIB
# The rest of a GPU is for activations and the KV cache.
_SHARE_FOR_WEIGHTS = 0.8


@dataclass(frozen=True)
class Steps:
    order: Order
    source: Source
    toolchain: Toolchain
    graph: Graph
    gpus: Sequence[Gpu]
    calibration: Path | None
    prompt: str | None
    variant: Sequence[str]  # for labels: the limits and the GPU, where they are given

    @property
    def weights_name(self) -> str:
        """For the steps that no limit has a bearing on."""
        order = self.order
        words = {
            order.dtype: order.dtype not in (order.precision, "fp16"),
            f"kv-{order.kv_cache}": order.kv_cache,
            self.calibration.stem if self.calibration else "": self.calibration and order.is_calibrated,
            f"tp{order.tp}": order.tp > 1,
            f"pp{order.pp}": order.pp > 1,
        }
        return "-".join([order.precision, *(word for word, applies in words.items() if applies)])

    @property
    def name(self) -> str:
        return "-".join([self.weights_name, *self.variant])

    @property
    def size(self) -> int:
        """The embedding and the head stay in 16 bits or more."""
        shape = self.source.shape
        tables = 2 * shape.vocabulary * shape.width * PRECISIONS[self.order.dtype].bits // 8
        return shape.weights * self.order.kind.bits // 8 + tables

    @property
    def fits_gpu(self) -> bool:
        chosen = self.all_ranks.choose(self.gpus)
        return all(not gpu.memory or self.size <= _SHARE_FOR_WEIGHTS * gpu.memory * len(chosen) for gpu in chosen)

    @property
    def all_ranks(self) -> GpuNeed:
        return GpuNeed(self.order.architecture, self.order.ranks)

    def unquantized(self) -> Steps:
        return replace(self, order=replace(self.order, precision=self.order.dtype, kv_cache=None))

    def add(
        self,
        what: str,
        task: Task,
        params: dict[str, Any],
        inputs: dict[str, Node],
        needs: Needs,
        gpus: GpuNeed | None = None,
    ) -> Step:
        label = f"{self.source.model.name}: {what} ({self.toolchain.name})"
        commands = [params["command"]] if "command" in params else []
        return self.graph.add(Step(label, task, self.toolchain, params, inputs, needs, gpus=gpus, commands=commands))

    def needs(self, copies: int, output: int) -> Needs:
        return Needs(LIBRARY_MEMORY, mapped=copies, output=output, cpus=useful_cpus(self.source.shape))

    def _to_quantize(self) -> dict[str, Node]:
        if not self.order.is_calibrated:
            return {"source": self.source.files}
        if self.calibration:
            texts = self.graph.files(self.calibration.name, {"calibration.txt": self.calibration})
        else:
            texts = self.graph.texts("calibration.txt")
        return {"source": self.source.files, "texts": texts}

    def _converting_gpus(self) -> GpuNeed:
        """Any will do, unless the bytes depend on it. A model that is split to fit needs as many to be calibrated."""
        architecture = self.order.architecture
        if self.order.precision not in WEIGHT_ONLY:
            usable = [gpu.architecture for gpu in self.gpus if runs_on(self.toolchain, gpu)]
            architecture = architecture if architecture in usable else max(usable, default=architecture)
        present = sum(gpu.architecture == architecture for gpu in self.gpus)
        return GpuNeed(architecture, max(1, min(present, self.order.ranks)))

    def checkpoint(self) -> Step:
        order = self.order
        command = convert_command(order, release_of(self.toolchain))
        gpu = order.architecture if order.precision in WEIGHT_ONLY else None
        params = {"command": command, "expected": order.expected(), "gpu": gpu, "passages": PASSAGES}
        needs = self.needs(self.source.shape.weight_bytes + self.size, self.size)
        what = f"convert {self.weights_name}" + (f" on sm{gpu}" if gpu else "")
        return self.add(what, CONVERT, params, self._to_quantize(), needs, self._converting_gpus())

    def engine(self) -> Step:
        order = self.order
        params = {
            "command": build_command(order, release_of(self.toolchain)),
            "expected": order.expected(),
            "limits": {"max_batch_size": order.batch, "max_input_len": order.input, "max_output_len": order.output},
            "gemm_plugin": DTYPES[order.dtype] if order.gemm_plugin else None,
            "gpu": order.architecture,
            "serving": serving.triton(order, self.toolchain),
        }
        inputs: dict[str, Node] = {"checkpoint": self.checkpoint()}
        needs = self.needs(3 * self.size // order.ranks, self.size)
        return self.add(f"build {self.name}", BUILD, params, inputs, needs, gpus=GpuNeed(order.architecture))

    def repository(self) -> Step:
        """All of it but the engine, so that one serves every precision."""
        places = {"engine": f"{serving.MOUNT}/{ENGINE}", "tokenizer": f"{serving.MOUNT}/{serving.TOKENIZER}"}
        templates = release_of(self.toolchain)["templates"]
        values = {key: value.format(batch=self.order.batch, **places) for key, value in templates.items()}
        if windows := self.order.network.windows:  # no engine records them
            values["max_attention_window_size"] = ",".join(map(str, windows))
        params = {"values": values, "folder": REPOSITORY, "tokenizer": serving.TOKENIZER}
        inputs: dict[str, Node] = {"tokenizer": self.graph.view(Layer(self.source.files, without=WEIGHT_FILES))}
        needs = Needs(100 * MIB + 2000 * self.source.shape.vocabulary, output=100 * self.source.shape.vocabulary)
        return self.add(f"Triton repository for batches of {self.order.batch}", LAY_OUT, params, inputs, needs)

    def quantized(self) -> Step:
        """A Hugging Face checkpoint, for the releases without engines."""
        order, shape = self.order, self.source.shape
        params = {
            "algorithm": order.kind.algorithm,
            "dtype": DTYPES[order.dtype],
            "kv_cache": order.kv_cache,
            "block": order.network.awq_block(order.tp) if order.precision == "int4-awq" else None,
            "passages": PASSAGES,
            "trust_remote_code": self.source.model.trust_remote_code,
            "folder": serving.CHECKPOINT,
        }
        if "base" in self.toolchain.row:
            needs, gpus = self.needs(shape.weight_bytes, self.size), self._converting_gpus()
        else:  # it calibrates in float32
            memory = transformers_memory(shape) + 400 * MIB + 4 * shape.weights + self.size
            needs, gpus = Needs(memory, output=self.size, cpus=useful_cpus(shape)), None
        return self.add(f"quantize {self.weights_name}", QUANTIZE, params, self._to_quantize(), needs, gpus=gpus)

    def inspected(self) -> Step:
        """It is a step of its own so that the server's limits are not in the key of quantizing."""
        whole = replace(self.order, tp=1, pp=1)  # the server splits it
        params = {"expected": whole.expected(), "serving": serving.trtllm_serve(self.order, self.toolchain)}
        return self.add(f"inspect {self.name}", INSPECT, params, {"checkpoint": self.quantized()}, Needs(100 * MIB))
