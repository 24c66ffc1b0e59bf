"""A shared folder as a team's cache, and what is refused of any shared store."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from cluster_rig import Rig, statuses
from farm import modelfarm
from modelfarm.cluster.bucket import Bucket, UnavailableError
from modelfarm.cluster.images import ThroughRegistry, may_travel
from modelfarm.cluster.shared import Shared
from modelfarm.cluster.store import SharingStore
from modelfarm.core.errors import UsageError
from modelfarm.core.events import Events
from modelfarm.store.records import Record
from modelfarm.toolchains.table import shipped_toolchains

SECRET = "madeUpForThisTest"


@pytest.fixture
def machine(tmp_path):
    return lambda name: SharingStore(tmp_path / name, Shared(Bucket(str(tmp_path / "shared")), Events()))


def test_a_warm_store_fills_the_cache_another_machine_hits_it_and_damage_is_mended(tiny, tmp_path):
    rig, weights = Rig(tmp_path), (tiny / "model.safetensors").read_bytes()

    def build(**options):
        ran = rig.probe(tiny, {"m": {}}, "--runtime", "native", **options).ran().ok()
        assert Path(ran.json["cells"][0]["path"], "copy.txt").read_bytes() == weights
        return ran

    alone = build(store="first", env={"MODELFARM_SHARED_STORE": None, "PYTHONPROFILEIMPORTTIME": 1})
    assert not [name for name in ("modelfarm.cluster", "obstore", "distributed") if f" {name}\n" in alone.err]
    assert statuses(build(store="first")) == statuses(build()) == ["cached"]
    (file,) = tmp_path.glob("shared/files/*/*")
    file.write_bytes(bytes(len(weights)))
    assert statuses(build()) == ["built"]
    assert file.read_bytes() == weights


def test_of_a_step_that_ran_twice_the_first_result_counts_while_its_files_last(machine, tmp_path):
    one, other = machine("one"), machine("other")
    first, second = (Record("k", {"engine": store.keep(store.root.name.encode())}) for store in (one, other))
    assert one.publish(first) == other.publish(second) == first
    next(tmp_path.glob(f"shared/files/*/{first.files['engine'].sha256}")).unlink()
    assert other.publish(second) == machine("third").record("k") == second


def test_a_file_outside_the_store_travels_without_its_path_and_a_broken_download_is_redone(machine, tmp_path):
    (outside := tmp_path / "hub-cache").write_bytes(content := bytes(range(256)) * 1024)
    one, other = machine("one"), machine("other")
    commands = [[f"{tmp_path}/convert.py", f"--out={tmp_path}/x"]]
    one.publish(Record("k", {"weights": (file := one.refer_to(outside))}, provenance={"commands": commands}))
    assert file.elsewhere and str(tmp_path) not in (tmp_path / "shared/records/k.json").read_text()
    (other.root / "downloads").mkdir()
    (other.root / "downloads" / file.sha256).write_bytes(b"not its start")
    other.bring(files := other.record("k").files.values())
    assert [other.path(file).read_bytes() for file in files] == [content]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *((name, {}) for name in ("../up", "/absolute", "a/../../up", "", "a\0")),
        *(("fine", change) for change in ({"elsewhere": "/outside"}, {"sha256": "../up"}, {"size": "1"})),
    ],
)
def test_a_record_that_leads_outside_is_a_miss(machine, tmp_path, name, change):
    store = machine("one")
    record = store.publish(Record("k", {"fine": (file := store.keep(b"x"))}))
    assert machine("sound").record("k") == record
    forged = replace(record, files={name: replace(file, **change)})
    (tmp_path / "shared/records/k.json").write_text(json.dumps(forged.to_json()))
    assert machine("other").record("k") is None


def test_s3_needs_explicit_keys_and_encryption_and_never_shows_the_keys(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_ALLOW_HTTP", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)

    def refusal(endpoint):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        with pytest.raises((UsageError, UnavailableError)) as caught:
            Shared(Bucket("s3://farm/team"), Events()).identity()
        assert SECRET not in str(caught.value)
        return str(caught.value)

    assert "needs credentials" in refusal("http://127.0.0.1:9")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "farm")
    assert "cannot be used" in refusal("http://127.0.0.1:9")
    assert "with no password" in refusal(f"http://farm:{SECRET}@127.0.0.1:9")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://s3.invalid")
    with pytest.raises(UsageError, match="not encrypted"):
        Bucket("s3://farm")  # which connects to nothing


def test_no_image_with_nvidias_software_travels_and_none_to_a_registry_that_is_not_named():
    travelling = list(filter(may_travel, shipped_toolchains().values()))
    assert {toolchain.backend for toolchain in travelling} == {"llamacpp", "onnx_export", "reference", "weights"}
    assert not [toolchain.name for toolchain in travelling if "cuda" in toolchain.name]
    with pytest.raises(UsageError, match="with its host"):
        ThroughRegistry("team/farm")


def test_the_github_matrix_selects_each_models_cells(farms, tiny, tmp_path):
    models = [{"source": str(tiny), "name": name} for name in ("a", "b")]
    targets = [
        {"format": "gguf", "precision": ["Q8_0", "Q4_0"]},
        {"format": "tensorrt", "toolchain": "tensorrt-10.11", "precision": "fp16", "gpu": "sm86"},
    ]
    (matrix := tmp_path / "m.yaml").write_text(json.dumps({"models": models, "targets": targets}))
    plan = ("plan", matrix, "--runtime", "native", "--store", tmp_path / "store")
    jobs = modelfarm(*plan, "--github-matrix").ok().json["include"]
    assert [(job["model"], job["gpu"], len(job["cells"])) for job in jobs] == [
        (model, *rest) for model in "ab" for rest in (("", 2), ("sm86", 1))
    ]
    assert list(modelfarm(*plan, "--json", *shlex.split(jobs[2]["only"])).cells) == ["b/gguf-Q8_0", "b/gguf-Q4_0"]
