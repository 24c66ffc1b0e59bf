"""A small trained encoder for the TensorRT tests."""

from pathlib import Path

from huggingface_hub import snapshot_download

from farm import edit_json


def one_layer_bert(folder):
    """The first layer of all-MiniLM-L6-v2."""
    files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.txt"]
    whole = Path(snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=files))
    folder.mkdir()
    for path in (path for pattern in files for path in whole.glob(pattern)):
        (folder / path.name).symlink_to(path.resolve())
    edit_json(folder / "config.json", lambda config: config.update(num_hidden_layers=1))
    return folder
