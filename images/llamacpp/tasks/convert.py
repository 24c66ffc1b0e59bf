"""Run upstream's converter, but write only the header and the tensors that the source does not already hold.

The result (see conversion.py) stands for the GGUF file that the converter would have written at the source's precision.
"""

from __future__ import annotations

import importlib
import json
import logging
import os
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from harness.imports import uncollected
from harness.step import Step, StepError
from harness.tokenizer import mend_auto_tokenizer
from harness.weights import stored_dtype

with uncollected():
    import gguf
    import numpy as np
    import torch
    import transformers
    from transformers import AutoTokenizer  # noqa: F401  (the converter imports it later, with the collector on)

    from . import tools
    from .conversion import COMPUTED, EXTENTS, FILES, HEADER, SOURCE_NAMES, write_bare_header
    from .extents import DTYPES, SourceFiles, find_extents
    from .stop_tokens import add_stop_tokens


_OUTTYPES = {"bfloat16": "bf16", "float16": "f16", "float32": "f32"}


def _with_older_names(model: Any, tensors: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """transformers 5 saves CLIP's and SigLIP's towers without the level by which the converter knows them."""
    kind = str((getattr(model, "hparams_vision", None) or {}).get("model_type"))
    for name, tensor in tensors:
        if not kind.startswith(("clip_", "siglip")) or "vision_model." in name:
            yield name, tensor
        elif "vision_tower.head." not in name:
            yield name.replace("vision_tower.", "vision_tower.vision_model."), tensor


class _Interception:
    """Takes the place of the converter's tensor writing, and watches the calls that lead up to it."""

    def __init__(self, step: Step, out: Path) -> None:
        self._step, self._out = step, out
        self._reading: str | None = None
        self._source_names: dict[str, str] = {}
        self._files = SourceFiles()
        self._uncast: dict[int, Any] = {}
        self._quantize, self._load = gguf.quants.quantize, torch.load

    def install(self, model_class: Any) -> None:
        get_tensors, add_tensor = model_class.get_tensors, gguf.GGUFWriter.add_tensor
        write_header = gguf.GGUFWriter.write_header_to_file

        def add_named(writer: Any, name: str, *args: Any, **options: Any) -> None:
            if self._reading and "_exps" not in name:  # stacked experts come from many tensors
                self._source_names[name] = self._reading
            add_tensor(writer, name, *args, **options)

        def write_with_stop_tokens(writer: Any, *args: Any, **options: Any) -> None:
            add_stop_tokens(writer, self._step.inputs["source"])
            write_header(writer, *args, **options)

        model_class.get_tensors = lambda model: self._weights(_with_older_names(model, get_tensors(model)))
        gguf.GGUFWriter.add_tensor, gguf.GGUFWriter.write_header_to_file = add_named, write_with_stop_tokens
        gguf.quants.quantize = self._remember_cast
        torch.load = self._remember_mapping
        gguf.GGUFWriter.write_tensors_to_file = lambda writer, **_: self._write(writer)

    def _weights(self, tensors: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        """GPT-2 checkpoints store their causal masks, which are not weights. The converter stops on them."""
        for name, tensor in tensors:
            if not name.endswith((".attn.bias", ".attn.masked_bias")):
                self._reading = name
                yield name, tensor

    def _remember_cast(self, data: Any, kind: Any) -> Any:
        cast = self._quantize(data, kind)
        origin: Any = getattr(data, "_args", ())
        from_torch = len(origin) == 1 and isinstance(getattr(origin[0], "_meta", None), torch.Tensor)
        if from_torch and kind.name in DTYPES:
            self._uncast[id(cast)] = (cast, origin[0])  # holding `cast` keeps its id from being reused
        return cast

    def _remember_mapping(self, path: Any, *args: Any, **options: Any) -> Any:
        mappable = bool(options.get("mmap")) and zipfile.is_zipfile(path)  # not so for files from before torch 1.6
        tensors = self._load(path, *args, **{**options, "mmap": mappable, "weights_only": True})
        if mappable:
            self._files.note_mapping(Path(path), tensors)
        return tensors

    def _place(self, info: Any, computed: BinaryIO) -> Any:
        tensor, info.tensor = info.tensor, None
        _, uncast = self._uncast.pop(id(tensor), (None, None))
        if uncast is not None:
            extents = find_extents(uncast, DTYPES[info.dtype.name], self._files)
            if extents is not None:
                return extents
            eager = type(uncast).to_eager(uncast).to(DTYPES[info.dtype.name])
            tensor = eager.contiguous().reshape(-1).view(torch.uint8).numpy()
        address = self._files.address(COMPUTED, computed.tell())
        tensor.tofile(computed)
        return np.array([[address, self._files.address(COMPUTED, computed.tell()) - address]])

    def _write(self, writer: Any) -> None:
        writer.write_ti_data_to_file()
        (tensors,), out = writer.tensors, self._out
        placed = []
        with (out / COMPUTED).open("wb") as computed:
            for index, (name, info) in enumerate(tensors.items()):
                self._step.progress(index / len(tensors), name)
                placed.append(self._place(info, computed))
                if placed[-1][:, 1].sum() != info.nbytes:
                    raise StepError(f"the converter gave {name} a size that its shape does not have.")
        np.save(out / EXTENTS, np.concatenate(placed).astype(np.int64))
        (out / FILES).write_text(json.dumps(self._files.names))
        (out / SOURCE_NAMES).write_text(json.dumps(self._source_names))


class _LastError(logging.Handler):
    message = "it gave no reason"

    def emit(self, record: logging.LogRecord) -> None:
        self.message = record.getMessage()


def run(step: Step) -> None:
    convert(step, step.job.out)
    write_bare_header(step.job.out)


def convert(step: Step, out: Path, *options: str) -> None:
    tools.record_version(step)
    step.versions.update(torch=str(torch.__version__), transformers=transformers.__version__)
    torch.set_num_threads(step.threads)
    # The converter takes the model's name from its folder.
    folder = Path("source", step.job.params["name"])
    folder.parent.mkdir()
    folder.symlink_to(step.inputs["source"])
    script, precision = os.environ["LLAMA_CONVERTER"], _OUTTYPES[stored_dtype(folder)]
    sys.argv = step.record(script, folder, "--outtype", precision, "--outfile", out / HEADER, *options)
    sys.path.insert(0, str(Path(script).parent))
    mend_auto_tokenizer()
    last_error = _LastError(logging.ERROR)
    logging.getLogger("hf-to-gguf").addHandler(last_error)
    try:
        converter = importlib.import_module(Path(script).stem)
        _Interception(step, out).install(converter.ModelBase)
        converter.main()
    except StepError:
        raise
    except (Exception, SystemExit) as error:
        reason = last_error.message if isinstance(error, SystemExit) else f"{type(error).__name__}: {error}"
        raise StepError(
            f"llama.cpp's converter stopped: {reason}\n"
            "If the model is newer than this toolchain, choose another: see `modelfarm images list`."
        ) from error
    step.job.result = {"precision": precision}
