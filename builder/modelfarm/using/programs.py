"""Which task answers prompts for an artifact, in which toolchain, and what the model takes and gives."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from modelfarm.core.errors import FarmError, UsageError
from modelfarm.core.gpus import GpuNeed, parse_architecture
from modelfarm.core.graph import Toolchain
from modelfarm.sources.selection import code_files, read_object
from modelfarm.sources.shape import GENERATION, TEXT_TO_TEXT, shape_of
from modelfarm.store.artifact import Artifact
from modelfarm.toolchains.table import default_toolchain, shipped_toolchains

EMBEDS = "feature-extraction"
_POOLINGS = ("mean", "max", "cls", "lasttoken")
# The largest vocabularies take a quarter of this.
_GGUF_HEADER_BYTES = 64 << 20


@dataclass(frozen=True)
class Program:
    toolchain: Toolchain
    task: str  # what the model does, by the name of transformers' pipeline
    files: Mapping[str, Path]
    has_template: bool = False
    params: Mapping[str, Any] = field(default_factory=dict)
    own_code: tuple[str, ...] = ()  # the model's Python files
    gpus: GpuNeed | None = None
    front: Toolchain | None = None  # runs in a second step, where the first takes only tensors
    example: str = "Hello"  # a text that it takes

    @property
    def writes(self) -> bool:
        return self.task in (GENERATION, TEXT_TO_TEXT)


def _gguf(artifact: Artifact, toolchain: Toolchain) -> Program:
    """Only keys are looked for, each with its length or type beside it: decoding a header takes a second."""
    names = sorted(
        (name for name in artifact.files if name.endswith(".gguf")), key=lambda name: name.startswith("mmproj-")
    )
    if not names:
        raise FarmError("its manifest lists no GGUF file.\nBuild it again.")
    with artifact.files[names[0]].open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        tensors = content.find(b"\x11\0\0\0\0\0\0\0token_embd.weight", 0, _GGUF_HEADER_BYTES)
        header = content[: tensors if tensors > 0 else _GGUF_HEADER_BYTES]
    pools = b".pooling_type\4\0\0\0" in header
    embeds = pools or b".attention.causal\7\0\0\0\0" in header
    projector = next((name for name in names[1:] if name.startswith("mmproj-")), None)  # others are parts of the first
    params = {"file": names[0], "projector": projector, "pooling": None if pools else "mean"}
    has_template = b"\x17\0\0\0\0\0\0\0tokenizer.chat_template" in header
    return Program(toolchain, EMBEDS if embeds else GENERATION, artifact.files, has_template, params)


def _json(files: Mapping[str, Path], name: str) -> Any:
    return read_object(name, lambda _: files[name].read_bytes()) if name in files else {}


def _pooling(files: Mapping[str, Path]) -> str:
    """As sentence-transformers would. A plain encoder's states are averaged."""
    stages = {module["type"].rpartition(".")[2]: module["path"] for module in _json(files, "modules.json")}
    config = _json(files, f"{stages['Pooling']}/config.json") if "Pooling" in stages else {"pooling_mode": "mean"}
    flags = (key for key, value in config.items() if key.startswith("pooling_mode_") and value is True)
    mode = str(config.get("pooling_mode") or "+".join(flags)).replace("pooling_mode_", "")
    mode = mode.removesuffix("_tokens").removesuffix("_token")
    if lacking := stages.keys() - {"Transformer", "Pooling", "Normalize"} or {mode} - set(_POOLINGS):
        raise FarmError(
            f"its embeddings need {min(lacking)}, which is not run here.\nLoad it in sentence-transformers."
        )
    return mode


def _with_tokenizer(program: Program, folder: str = "") -> Program:
    """`folder` holds the model's own small files."""
    own = {name.removeprefix(folder): path for name, path in program.files.items() if name.startswith(folder)}
    tokenizer = _json(own, "tokenizer_config.json")
    is_mapped = tokenizer.get("auto_map") or _json(own, "config.json").get("auto_map")
    has_template = "chat_template.jinja" in own or bool(tokenizer.get("chat_template"))
    code = tuple(folder + name for name in code_files(own))
    # Code that nothing loads is kept from the step all the same.
    files = program.files if is_mapped else {name: path for name, path in program.files.items() if name not in code}
    return replace(program, files=files, has_template=has_template, own_code=code if is_mapped else ())


def _folder(artifact: Artifact, toolchain: Toolchain) -> Program:
    files, manifest = artifact.files, artifact.manifest
    if "config.json" not in files:
        raise FarmError("its manifest lists no config.json.\nBuild it again.")
    shape = shape_of({file.name: file.size for file in manifest.files}, lambda name: files[name].read_bytes())
    exported_for = (step.params["task"] for step in manifest.steps if step.task.startswith("onnx_export.tasks.export"))
    task = next(exported_for, shape.task)
    if not task or str(shape.task).startswith("image"):
        raise UsageError(f"it is {shape.kind}, which takes more than text.\nLoad it in your own program.")
    mask = _json(files, "tokenizer_config.json").get("mask_token") or "[MASK]"
    examples = {
        "fill-mask": f"Hello, {mask['content'] if isinstance(mask, dict) else mask}.",
        "question-answering": "Who waved?\nThe pilot waved.",
    }
    params = {"pooling": _pooling(files) if task == EMBEDS else None}
    return _with_tokenizer(Program(toolchain, task, files, params=params, example=examples.get(task, "Hello")))


def _onnx(artifact: Artifact, toolchain: Toolchain) -> Program:
    """An old exporter has no onnxruntime. Its graphs run where they were verified."""
    is_current = toolchain.row["exporter"] == "optimum"
    return _folder(artifact, toolchain if is_current else default_toolchain(toolchain.backend, "docker"))


def _tensorrt(artifact: Artifact, toolchain: Toolchain) -> Program:
    need = GpuNeed(parse_architecture(artifact.manifest.artifact.model_dump()["gpu"]))
    return replace(_folder(artifact, toolchain), gpus=need, front=default_toolchain("onnx_export", "docker"))


def _trtllm(artifact: Artifact, toolchain: Toolchain) -> Program:
    made = artifact.manifest.artifact.model_dump()
    serving = made["serving"]
    if "base" not in toolchain.row:  # it was quantized without NVIDIA's image
        image = toolchain.row["serving_image"]
        toolchain = next(other for other in shipped_toolchains().values() if other.row.get("base") == image)
    need = GpuNeed(parse_architecture(made["gpu"]) if made.get("gpu") else None, serving["gpus"])
    params = {"serving": serving, "longest": [made.get("max_input_len"), made.get("max_output_len")]}
    program = Program(toolchain, GENERATION, artifact.files, params=params, gpus=need)
    return _with_tokenizer(program, f"{serving['tokenizer']}/")


_BY_BACKEND: dict[str, Callable[[Artifact, Toolchain], Program]] = {
    "llamacpp": _gguf,
    "weights": _folder,
    "onnx_export": _onnx,
    "tensorrt_engines": _tensorrt,
    "trtllm": _trtllm,
}


def program_for(artifact: Artifact, toolchain: Toolchain) -> Program:
    try:
        return _BY_BACKEND[toolchain.backend](artifact, toolchain)
    except KeyError as missing:
        raise UsageError(f"its manifest lacks {missing}.\nBuild it again.") from None
