"""Uploads go to a stand-in on loopback, and prove nothing about the real Hub."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from exports import edit_manifest, listed, write_cell
from farm import BARE, linked_copy, modelfarm
from modelfarm.core.paths import home
from modelfarm.store.artifact import open_artifact
from modelfarm.store.hashes import Hashes
from modelfarm.store.store import Store
from writable_hub import TOKEN, Repo, WritableHub

REPO = "me/model"
README = b"\xef\xbb\xbf---\r\nlicense: other\r\nlicense_name: own\r\nlicense_link: LICENSE\r\nlanguage: [no]\r\n---\r\n"
SOURCE = {"hub": "them/base", "commit": "1" * 40, "files": [listed("README.md", README)]}
LARGE = bytes(range(256)) * 5000


@pytest.fixture
def hub():
    yield (server := WritableHub())
    server.stop()


@pytest.fixture
def publish(hub, tmp_path):
    def run(*arguments, token=TOKEN):
        env = {"HF_ENDPOINT": hub.endpoint, "HF_TOKEN": token, "HF_HOME": str(tmp_path / "hf")}
        env |= {"HF_HUB_DISABLE_XET": "1", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        return modelfarm("publish", "--store", tmp_path / "store", *arguments, cwd=tmp_path, env=env)

    return run


@pytest.fixture
def model(tmp_path):
    Store(tmp_path / "store").keep(README)
    for precision, content, kl in (("Q8_0", LARGE, 0.003), ("Q4_K_M", b"four", 0.09)):
        files = {f"m-{precision}.gguf": content}
        write_cell(tmp_path / "out", f"m/gguf-{precision}", files, more={"source": SOURCE}, kl=kl)
    return tmp_path / "out/m"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_upload_is_private_one_commit_and_the_dry_run_s_folder(publish, hub, model, tmp_path):
    (model / "gguf-Q8_0/notes.txt").write_text("not in the manifest")
    folder = Path(publish(model, "--repo", REPO, "--dry-run", "--json").ok().json["path"])
    assert (folder, hub.requests) == (tmp_path / "published/model", [])
    for _ in range(2):
        publish(model, "--repo", REPO).ok()
    repo = hub.repos[REPO]
    assert (repo.private, repo.commits) == (True, 1)
    assert repo.files == {".gitattributes": repo.files[".gitattributes"], **contents(folder)}
    manifests = ["manifests/gguf-Q4_K_M.json", "manifests/gguf-Q8_0.json"]
    assert sorted(contents(folder)) == ["Modelfile", "README.md", "m-Q4_K_M.gguf", "m-Q8_0.gguf", *manifests]
    assert (repo.files["m-Q8_0.gguf"], repo.files["Modelfile"]) == (LARGE, b"FROM ./m-Q4_K_M.gguf\n")
    _, metadata, card = repo.files["README.md"].decode().split("---\n", 2)
    assert yaml.safe_load(metadata).items() >= {
        "base_model": "them/base",
        "license_name": "own",
        "license_link": f"https://huggingface.co/them/base/blob/{'1' * 40}/LICENSE",
        "language": ["no"],
    }.items()  # fmt: skip
    assert "| gguf-Q8_0 | verified | 1 MiB | 0.0030 |" in card


def test_a_public_repository_and_its_files_are_touched_only_when_asked(publish, hub, model):
    repo = hub.repos[REPO] = Repo(private=False, files={"README.md": b"mine", "old.gguf": b"old"})
    assert "is public, and nothing was uploaded" in publish(model, "--repo", REPO).err
    assert "has other contents in README.md" in publish(model, "--repo", REPO, "--public").err
    assert (repo.commits, hub.blobs) == (0, {})
    assert "keeps old.gguf" in publish(model, "--repo", REPO, "--public", "--replace").ok().err
    assert (repo.files["old.gguf"], repo.files["README.md"][:4]) == (b"old", b"---\n")


def test_a_missing_or_refused_token_is_explained(publish, hub, model):
    assert ("needs a token" in publish(model, "--repo", REPO, token="").err, hub.requests) == (True, [])
    ran = publish(model, "--repo", REPO, token="hf_wrong")
    assert (ran.status, "does not let this token write" in ran.err, "hf_wrong" in ran.err) == (1, True, False)


def test_what_is_unverified_edited_or_of_another_model_is_refused(publish, hub, model, tmp_path):
    other = write_cell(tmp_path / "out", "other/gguf-Q8_0")
    assert "different models" in publish(model, other, "--repo", REPO).err
    assert "licence is not known" in publish(other, "--repo", REPO, "--public").err
    edit_manifest(model / "gguf-Q8_0", lambda manifest: manifest.update(verdict={"status": "built, not run"}))
    assert "m/gguf-Q8_0 is built, not run" in publish(model, "--repo", REPO).err
    publish(model, "--dry-run", "--allow-unverified").ok()
    assert "Not verified against the original model: gguf-Q8_0" in (tmp_path / "published/m/README.md").read_text()
    assert "not an empty folder" in publish(model, "--dry-run", "--allow-unverified").err
    (model / "gguf-Q4_K_M/m-Q4_K_M.gguf").write_bytes(b"five")
    assert "is not the file that its manifest describes" in publish(model / "gguf-Q4_K_M", "--repo", REPO).err
    assert not hub.requests


def test_a_folder_loses_its_author_s_paths_and_its_name_stays_text(publish, tmp_path):
    config = json.dumps({"_name_or_path": "/home/someone/my runs/best", "eos_token": "/end/"}).encode()
    files = {"config.json": config, "README.md": b"from /home/someone/base", "model.safetensors": b"weights"}
    step = {"label": "a", "task": "b", "toolchain": "c", "commands": [["/home/someone/my env/x", "-o=/home/someone/y"]]}
    cell = write_cell(tmp_path / "out", "<img src=x> *a*/safetensors-fp16", files, more={"steps": [step]})
    publish(cell, "--dry-run", "--out", folder := tmp_path / "folder", "--licence", "MIT").ok()
    assert not any(b"someone" in content for content in contents(folder).values())
    assert json.loads((folder / "config.json").read_bytes()) == {"_name_or_path": "best", "eos_token": "/end/"}
    assert "<h1>&lt;img src=x&gt; *a*</h1>" in MarkdownIt().render((folder / "README.md").read_text())
    open_artifact(folder).check(Hashes(tmp_path / "hashes"))


@pytest.mark.parametrize("runtime", ["native", pytest.param("docker", marks=pytest.mark.slow)])
def test_a_large_file_is_split_into_parts_that_llama_cpp_loads(request, farms, runtime, publish, tiny, tmp_path):
    farm = farms[request.getfixturevalue("docker").name if runtime == "docker" else runtime]
    source = linked_copy(tiny, tmp_path / "sources/tiny")
    (source / "README.md").unlink(missing_ok=True)
    (source / "README.md").write_text(f"---\nbase_model: {tmp_path}/base\ndatasets: [them/prose]\n---\n")
    (cell,) = farm("convert", source, "--to", "gguf:Q8_0", *BARE).ok().json["cells"]
    options = (cell["path"], "--dry-run", "--allow-unverified", "--out", folder := tmp_path / "folder")
    ran = publish(*options, "--split-above", "15.5M").ok()
    parts = sorted(folder.glob("*.gguf"))
    assert [part.name for part in parts] == ["tiny-Q8_0-00001-of-00002.gguf", "tiny-Q8_0-00002-of-00002.gguf"]
    assert max(part.stat().st_size for part in parts) <= 15.5 * 2**20 < cell["size"]
    (log,) = (tmp_path / "store/logs").glob("split-*")
    assert "model loaded" in log.read_text(), ran.err
    assert "llama-gguf-split --merge ./tiny-Q8_0-00001-of-00002.gguf" in (folder / "Modelfile").read_text()
    for path in (tmp_path, tiny.parent, farm.store, home()):
        assert not [name for name, content in contents(folder).items() if bytes(path).lower()[1:] in content.lower()]
    assert b"huggingface.co/them/prose" in parts[0].read_bytes()
    open_artifact(folder).check(Hashes(tmp_path / "hashes"))
    assert not list((tmp_path / "store/runs").iterdir())

    shutil.rmtree(folder)
    assert "its largest tensor does not fit" in publish(*options, "--split-above", "4M").err
    assert not folder.exists()
