"""Exported cells with made-up files and figures, for commands that only read them."""

import hashlib
import json


def listed(name, content):
    return {"name": name, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def write_cell(out, cell, files=None, size=None, status="verified", sample=None, more=(), **metrics):
    """With `size`, the manifest claims it and no file is written."""
    model, name = cell.split("/")
    format, precision = name.split("-")[:2]
    files = files or {f"{model}-{precision}.gguf": name.encode()}
    (folder := out / cell).mkdir(parents=True, exist_ok=True)
    for file, content in files.items() if size is None else ():
        (folder / file).write_bytes(content)
    manifest = {
        "manifest_format": 1,
        "modelfarm": "0.1.0",
        "id": cell,
        "model": model,
        "format": format,
        "precision": precision,
        "source": {"folder": model, "files": [listed("model.safetensors", model.encode())]},
        "files": [listed(*file) | ({"size": size} if size else {}) for file in files.items()],
        "verdict": {"status": status, "metrics": metrics, "sample": sample},
        **dict(more),
    }
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def edit_manifest(folder, change):
    change(manifest := json.loads((folder / "manifest.json").read_bytes()))
    (folder / "manifest.json").write_text(json.dumps(manifest))
