"""What only describes a model requantizes nothing, and a changed weight always does."""

import os
import shutil
from pathlib import Path

import pytest

from farm import BARE, checksums, edit_json, linked_copy, manifest

TO = ("--to", "gguf:Q4_K_M,Q8_0")


def describe_anew(folder):
    edit_json(
        folder / "tokenizer_config.json",
        lambda c: c.update(chat_template=c["chat_template"].replace("helpful", "terse"), eos_token="<|endoftext|>"),
    )
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")


def reused(ran):
    return [manifest(cell)["artifact"].get("tensors_reused", False) for cell in ran.json["cells"]]


def test_a_new_template_name_readme_and_stop_token_give_a_clean_stores_bytes(any_farm, tiny, tmp_path):
    folder, own = linked_copy(tiny, tmp_path / "before"), ("--no-verify", "--out", tmp_path / "out")
    first = any_farm("convert", folder, *TO, *own).ok()
    describe_anew(folder)
    again = any_farm("convert", folder, *TO, *own, "--name", "after").ok()
    assert "after: imatrix" not in again.started
    assert reused(again) == [True, True]
    assert b"terse" in Path(again.json["cells"][0]["files"][0]).read_bytes()
    assert not set(checksums(again).values()) & set(checksums(first).values())

    clean = any_farm("convert", folder, *TO, *own, "--name", "after", "--store", tmp_path / "clean").ok()
    assert reused(clean) == [False, False]
    assert checksums(clean) == checksums(again)


@pytest.mark.slow
def test_reused_tensors_are_verified_like_any_others(farm, tiny, tmp_path):
    farm("convert", folder := linked_copy(tiny, tmp_path / "described"), *TO).ok()
    describe_anew(folder)
    again = farm("convert", folder, *TO).ok()
    assert reused(again) == [True, True]
    assert {cell["verdict"] for cell in again.json["cells"]} == {"verified"}


@pytest.mark.slow
def test_an_export_that_was_edited_is_not_copied_from(any_farm, tiny, tmp_path):
    arguments = ("convert", tiny, "--to", "gguf:Q8_0", *BARE, "--store", tmp_path / "store", "--out", tmp_path / "out")
    exported = Path(any_farm(*arguments).ok().json["cells"][0]["files"][0])
    exported.chmod(0o644)
    with exported.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"edit")
    renamed = any_farm(*arguments, "--name", "renamed").ok()
    assert not Path(renamed.json["cells"][0]["files"][0]).read_bytes().endswith(b"edit")


def test_one_weight_changed_with_size_and_time_kept_is_rebuilt(any_farm, tiny, tmp_path):
    weights = shutil.copytree(tiny, tmp_path / "tiny") / "model.safetensors"
    arguments = ("convert", weights.parent, "--to", "gguf:Q8_0", *BARE, "--out", tmp_path / "out")
    before, status = checksums(any_farm(*arguments).ok()), weights.stat()
    with weights.open("r+b") as file:
        file.seek(-2, os.SEEK_END)
        file.write(b"\x80\x3f")
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = any_farm(*arguments).ok()
    assert checksums(after) != before
    assert reused(after) == [False]
