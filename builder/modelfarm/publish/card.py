"""The model card and Ollama's Modelfile."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any

import yaml

from modelfarm.report.rows import ModelRows, Row, by_model
from modelfarm.report.templating import printable, templates

from .layout import Layout, Placed

_USUAL = ("Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0")
_LIBRARIES = {"gguf": "gguf", "safetensors": "transformers", "onnx": "onnx", "tensorrt": "tensorrt"}


def _rows(layout: Layout) -> ModelRows:
    (model,) = by_model(Row(cell.manifest.id, cell.manifest) for cell in layout.cells)
    return model


def usual_gguf(layout: Layout) -> Placed | None:
    """The one for examples: verified, whole and unbeaten if there is such a one, and of a type that suits most."""
    beaten = {row.id for row in _rows(layout).beaten}

    def rank(cell: Placed) -> tuple[object, ...]:
        made = cell.manifest
        place = _USUAL.index(made.precision) if made.precision in _USUAL else len(_USUAL)
        return made.verdict.status != "verified", cell.is_split, made.id in beaten, place, -made.size

    return min((cell for cell in layout.cells if cell.manifest.format == "gguf"), key=rank, default=None)


def _whole_name(cell: Placed) -> str:
    return re.sub(r"-\d{5}-of-\d{5}\.gguf$", ".gguf", cell.names[0]) if cell.is_split else cell.names[0]


def _merging(cell: Placed) -> list[str]:
    command = ["llama-gguf-split", "--merge", f"./{cell.names[0]}", f"./{_whole_name(cell)}"]
    return [shlex.join(command)] if cell.is_split else []


def modelfile(cell: Placed) -> str:
    """Ollama takes the chat template and the stop tokens from the file."""
    lines = [f"# Ollama reads one file, so join the parts first: {command}" for command in _merging(cell)]
    for name in filter(None, [_whole_name(cell), cell.projector]):
        lines.append(f"FROM ./{name}" if re.fullmatch(r"[\w.+-]+", name) else f'FROM "./{name}"')
    return "".join(f"{line}\n" for line in lines)


def _commands(cell: Placed, repo: str | None) -> str:
    projector = ["--mmproj", f"./{cell.projector}"] if cell.projector else []
    name = re.sub(r"[^a-z0-9.-]+", "-", cell.manifest.model.lower()).strip(".-") or "model"
    commands = [
        *([shlex.join(["hf", "download", repo, "--local-dir", ".", "--", *cell.names, "Modelfile"])] if repo else []),
        shlex.join(["llama-server", "-m", f"./{cell.names[0]}", *projector]),
        "# or, with Ollama:",
        *_merging(cell),
        f"ollama create {name} -f Modelfile",
    ]
    return "\n".join(commands)


def model_card(layout: Layout, inherited: Mapping[str, Any], repo: str | None) -> str:
    formats = list(dict.fromkeys(cell.manifest.format for cell in layout.cells))
    library = {"library_name": _LIBRARIES[formats[0]]} if len(formats) == 1 and formats[0] in _LIBRARIES else {}
    metadata = {**inherited, **library, "tags": [*formats, "modelfarm"]}
    usual = usual_gguf(layout)
    body = (
        templates(for_html=False)
        .get_template("card.md.j2")
        .render(
            model=_rows(layout),
            cells=layout.cells,
            made=layout.cells[0].manifest,
            metadata=metadata,
            commands=usual and _commands(usual, repo),
        )
    )
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---\n\n{printable(body)}"
