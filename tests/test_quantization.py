"""Our files equal those of the toolchain's own converter and llama-quantize."""

import math
import os
import re
from dataclasses import replace

import pytest
from random_model import write_random_model

from farm import BARE, checksums, linked_copy, manifest
from modelfarm.backends.gguf_types import BITS
from modelfarm.core.graph import Task
from odd_models import MATRIX, set_weight


def compare_with_upstream(farm, model, types, outtype, out, imatrix=True):
    cells = farm.planned(model, types, verify=False, imatrix=imatrix)
    results = farm.build(cells, out / "ours")
    assert [result.error for result in results] == [None] * len(types)
    weighted = {cell.precision: "imatrix" in cell.artifact.inputs for cell in cells}
    matrix = {name: node for cell in cells for name, node in cell.artifact.inputs.items() if name == "imatrix"}
    params = {"name": model.name, "outtype": outtype, "types": weighted}
    theirs = farm.run_task(
        "upstream", cells[0], params, {**matrix, "source": cells[0].source}, out / "theirs"
    ).manifest["files"]
    ours = {result.cell.precision: result.manifest["files"][0]["sha256"] for result in results}
    assert ours == {file["name"]: file["sha256"] for file in theirs}
    return {kind: route for result in results for kind, route in result.manifest["artifact"]["encoded_by"].items()}


def test_the_types(farm, tiny, tmp_path):
    """Each process spends seconds on the search grids of IQ1 to IQ3, so one of them stands for all unless ALL_TYPES."""
    lacking = farm.planned(tiny, "F16")[0].toolchain.row.get("lacks", ())
    slow = [
        name for name in BITS if re.match("IQ[1-3]", name) and name != "IQ3_XXS" and not os.environ.get("ALL_TYPES")
    ]
    routes = compare_with_upstream(
        farm, tiny, [name for name in BITS if name not in (*lacking, *slow)], "bf16", tmp_path
    )
    assert {routes[kind] for kind in ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "IQ4_NL", "Q8_0")} == {"kernel"}
    assert routes["IQ3_XXS"] == "libggml"
    assert "all" not in routes


def test_rows_that_k_quants_cannot_hold_from_float16_without_importance(any_farm, smol, tmp_path):
    model = write_random_model(tmp_path / "narrow", smol, layers=1, width=192, hidden=512, dtype="F16")
    routes = compare_with_upstream(
        any_farm, model, ["Q2_K", "Q4_K_M", "Q5_K_M", "IQ4_XS", "BF16"], "f16", tmp_path, False
    )
    assert {"Q5_0", "Q5_1", "IQ4_NL"} <= set(routes)


def test_experts_each_have_their_own_importance(any_farm, smol, tmp_path):
    model = write_random_model(tmp_path / "experts", smol, layers=2, width=256, hidden=256, experts=4)
    routes = compare_with_upstream(any_farm, model, ["Q3_K_M", "Q4_K_M", "MXFP4_MOE"], "bf16", tmp_path)
    assert routes["Q4_K"] == "kernel"
    (verified,) = any_farm("convert", model, "--to", "gguf:BF16").ok().json["cells"]
    assert verified["metrics"]["kl"] < 0.001


def test_kernels_equal_libggml_on_awkward_blocks(farms, docker, tiny, tmp_path):
    (cell,) = farms["docker"].planned(tiny, "F16")
    assert farms["docker"].run_task("check_kernels", cell, {}, {}, tmp_path / "out").manifest["artifact"]["tests"] > 10


@pytest.mark.parametrize(
    ("params", "routes"), [({}, {"Q4_K": "libggml"}), ({"without_library": True}, {"all": "llama-quantize"})]
)
def test_a_kernel_that_disagrees_is_not_used_and_the_manifest_says_so(any_farm, tiny, tmp_path, params, routes):
    (cell,) = any_farm.planned(tiny, "Q4_K_M", verify=False)
    step = replace(cell.artifact, task=Task("in_toolchain.other_rounding"), params={**cell.artifact.params, **params})
    (usual,), (guarded,) = (
        any_farm.build([cell], tmp_path / "a"),
        any_farm.build([replace(cell, artifact=step)], tmp_path / "b"),
    )
    assert guarded.manifest["files"] == usual.manifest["files"]
    assert routes.items() <= guarded.manifest["artifact"]["encoded_by"].items()
    assert guarded.manifest["artifact"]["notes"]


def test_sharded_pickles_give_the_same_file_as_safetensors(farm, tiny, tmp_path):
    (cell,) = farm.planned(tiny, "F16")
    folder = linked_copy(tiny, tmp_path / "pickled" / "tiny")
    (folder / "model.safetensors").unlink()
    for shard in farm.run_task("pickled", cell, {}, {}, tmp_path / "shards").folder.glob("pytorch_model*"):
        (folder / shard.name).symlink_to(shard)
    to = ("--to", "gguf:Q8_0", "--out", tmp_path / "out")
    assert checksums(farm("convert", folder, *to).ok()) == checksums(farm("convert", tiny, *to, *BARE).ok())


def with_weight(tiny, folder, value):
    return set_weight(linked_copy(tiny, folder), value)


def test_nan_is_refused_by_name_even_unverified(any_farm, tiny, tmp_path):
    ran = any_farm("convert", with_weight(tiny, tmp_path / "nan", math.nan), "--to", "gguf:BF16,Q8_0", *BARE)
    assert all(f"{MATRIX} (blk.1.ffn_down.weight) holds NaN" in cell["error"] for cell in ran.json["cells"])


def test_a_weight_beyond_float16_fails_only_the_types_that_cannot_hold_it(any_farm, tiny, tmp_path):
    ran = any_farm("convert", with_weight(tiny, tmp_path / "large", 1e5), "--to", "gguf:F16,BF16,Q8_0", *BARE)
    assert [cell["status"] for cell in ran.json["cells"]] == ["failed", "built", "built"]
    assert f"{MATRIX} (blk.1.ffn_down.weight) holds 9.98e+04" in ran.json["cells"][0]["error"]


def test_a_users_calibration_text_changes_the_file(any_farm, tiny, tmp_path):
    (tmp_path / "mine.txt").write_text("".join(f"Order {n} ships on day {n % 7}.\r\n" for n in range(90)), "utf-8-sig")
    own = any_farm(
        "convert", tiny, "--to", "gguf:Q4_K_M", "--no-verify", "--calibration", "mine.txt", cwd=tmp_path
    ).ok()
    assert manifest(own.cells["tiny/gguf-Q4_K_M-mine"])["artifact"]["imatrix_coverage"] == 1
    shipped = any_farm("convert", tiny, "--to", "gguf:Q4_K_M", "--no-verify").ok()
    assert set(checksums(own).values()) != set(checksums(shipped).values())


def test_a_matrix_spans_two_versions(farms, docker, tiny, tmp_path):
    target = "{format: gguf, precision: Q4_K_M, toolchain: [llamacpp-0.7.0, llamacpp-b9222]}"
    (tmp_path / "m.yaml").write_text(f"models: {tiny}\ntargets: {target}")
    ran = farms["docker"]("build", tmp_path / "m.yaml", *BARE).ok()
    new, old = (manifest(cell)["steps"][-1]["versions"]["llama.cpp"] for cell in ran.json["cells"])
    assert "0.7.0" in new
    assert "3c585b3" in old
