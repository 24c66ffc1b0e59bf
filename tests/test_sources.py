import json

import pytest

from farm import edit_json, linked_copy, rewrite
from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events
from modelfarm.sources.lock import Lock
from modelfarm.sources.resolve import Model, Resolver
from modelfarm.sources.selection import select
from modelfarm.store.store import Store

INDEX = json.dumps({"weight_map": {"a": "pytorch_model-1.bin", "b": "pytorch_model-2.bin"}}).encode()
PICKLED = ["pytorch_model-1.bin", "pytorch_model-2.bin", "pytorch_model.bin.index.json"]
CLUTTER = [
    "optimizer.pt",
    "training_args.bin",
    "trainer_state.json",
    "onnx/config.json",
    "checkpoint-5/model.safetensors",
]


def chosen(names, ignore=(), trusted=False):
    return select(["config.json", *names], lambda _: INDEX, ignore, trusted)[1:]


def test_one_kind_of_weights_is_taken_and_no_clutter():
    assert chosen([*PICKLED, *CLUTTER, "model.safetensors", "vocab.txt"]) == ["model.safetensors", "vocab.txt"]


def test_ignoring_safetensors_falls_back_to_the_shards_in_the_index():
    assert chosen([*PICKLED, "pytorch_model-old.bin", "model.safetensors"], ignore=["*.safetensors"]) == PICKLED


def test_code_is_given_to_steps_only_when_trusted():
    assert "modeling.py" not in chosen([*PICKLED, "modeling.py"])
    assert "modeling.py" in chosen([*PICKLED, "modeling.py"], trusted=True)


def test_an_adapter_is_not_left_out_silently():
    with pytest.raises(FarmError, match="LoRA adapter"):
        chosen([*PICKLED, "adapter_config.json"])
    assert chosen([*PICKLED, "adapter_config.json"], ignore=["adapter_*"]) == PICKLED


def test_a_missing_shard_is_named():
    with pytest.raises(FarmError, match=r"pytorch_model-1\.bin, which is missing"):
        chosen(PICKLED[1:])


def lfs_pointer(folder):
    rewrite(folder / "model.safetensors", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")


def truncated(folder):
    rewrite(folder / "model.safetensors", (folder / "model.safetensors").read_bytes()[:-64])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lfs_pointer, r"model.safetensors is a Git LFS pointer(?s:.*)git lfs pull"),
        (truncated, r"model.safetensors has \d+ bytes, but its header promises \d+"),
        (lambda folder: rewrite(folder / "model.safetensors", b""), "no readable safetensors header"),
        (lambda folder: rewrite(folder / "config.json", b"{,}"), "config.json is not valid JSON"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: edit_json(folder / "config.json", lambda c: c.pop("architectures")), "no `architectures`"),
    ],
)
def test_a_damaged_folder_is_refused_with_its_cause(tiny, tmp_path, damage, message):
    damage(folder := linked_copy(tiny, tmp_path / "model"))
    with pytest.raises(FarmError, match=message):
        Resolver(Store(tmp_path / "store"), Lock(None), Events()).resolve(Model("model", folder))
