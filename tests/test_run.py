import json
import shutil
from pathlib import Path

import pytest

from farm import SMOL, edit_json, linked_copy, rewrite
from served import FRANCE, answers, built, use

FORMATS = ("--to", "gguf:F32", "--to", "safetensors:fp32")
GREEDY = ("--temperature", 0)


@pytest.fixture(scope="module")
def gguf(any_farm, tiny, tmp_path_factory):
    return Path(*built(any_farm, tiny, "--to", "gguf:Q8_0", out=tmp_path_factory.mktemp("run")))


def test_a_chat_remembers_and_a_completion_has_no_template(any_farm, tmp_path):
    (cell,) = built(any_farm, SMOL, "--to", "gguf:Q8_0", out=tmp_path)
    first, second = answers(any_farm, "run", cell, "--chat", *GREEDY, "-n", 12, text=f"{FRANCE}\n\nAnd of Italy?\n")
    assert "Paris" in first["text"] and "Rome" in second["text"]
    assert second["prompt_tokens"] > first["prompt_tokens"] + first["tokens"] and first["tokens_per_second"] > 0
    (raw,) = answers(any_farm, "run", cell, "--raw", *GREEDY, "-n", 1, text="The capital of France is\r\n")
    assert (raw["text"], raw["prompt_tokens"], raw["finish_reason"]) == (" Paris", 5, "length")


@pytest.mark.parametrize("more", [(), pytest.param(("--to", "onnx:fp32"), marks=pytest.mark.slow)])
def test_the_penalty_means_the_same_in_every_format(any_farm, tiny, tmp_path, more):
    cells = built(any_farm, tiny, *FORMATS, *more, out=tmp_path)
    asked = ("--prompt", "one two one", "--raw", "-n", 80)
    rows = answers(any_farm, "compare", *cells, *asked, "--frequency-penalty", 0.3)
    assert [(row["first_difference"], row["tokens"]) for row in rows] == [(None, 80)] * len(cells)
    assert answers(any_farm, "run", cells[0], *asked, *GREEDY)[0]["text"] != rows[0]["text"]


@pytest.mark.slow
def test_compare_marks_the_first_difference_and_goes_on_after_a_failure(any_farm, gguf, tmp_path):
    (real,) = built(any_farm, SMOL, "--to", "gguf:Q8_0", out=tmp_path)
    done = use(any_farm, "compare", real, gguf, "-p", FRANCE, "-n", 8, env={"COLUMNS": "120"})
    assert done.returncode == 0 and "»The capital of France is Paris" in done.stdout
    assert "138 MiB" in done.stdout and "differs after 0 characters" in done.stdout
    done = use(any_farm, "compare", gguf, gguf, "-p", "word " * 400, "--context", 64, "--json")
    assert done.returncode == 1 and all("raise --context" in row["error"] for row in json.loads(done.stdout)["answers"])


def test_a_changed_file_is_refused(any_farm, gguf, tmp_path):
    (file,) = linked_copy(gguf, tmp_path / "cell").glob("*.gguf")
    rewrite(file, file.read_bytes()[:-1] + b"!")
    done = use(any_farm, "run", file.parent, "-p", "Hello")
    assert done.returncode == 1 and "is not the file that its manifest describes" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ([], "\n", "there is no prompt"),
        ([], b"caf\xe9", "not UTF-8"),
        (["--raw", "--system", "Be brief."], "Hello", "--system needs a chat"),
        (["--memory", "64M"], "Hello", "Allow more with --memory"),
        (["--top-p", "95"], "Hello", "from 0 to 1"),
    ],
)
def test_bad_usage(any_farm, gguf, arguments, text, message):
    done = use(any_farm, "run", gguf, *arguments, text=text)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.slow
def test_too_little_memory_is_named(farm, tiny, tmp_path):
    (cell,) = built(farm, tiny, "--to", "gguf:Q8_0", out=tmp_path)
    done = use(farm, "run", cell, "-p", "Hello", "--memory", "256M", "--context", 1 << 19, "--raw", "-n", 4000)
    assert done.returncode == 1 and "out of memory at 256 MiB" in done.stderr


@pytest.mark.slow
def test_another_runtime_can_be_asked_for_and_is_mentioned(docker, farms, gguf):
    done = use(farms["native"], "run", gguf, "-p", "Hello", "-n", 2, "--runtime", "native")
    assert done.returncode == 0 and "it runs in llamacpp-b9222, not llamacpp-0.7.0" in done.stderr


@pytest.mark.parametrize("runs", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_own_code_needs_trust_at_the_build_and_again_now(farms, tiny, tmp_path, runs):
    farm, folder, trace = farms["native"], linked_copy(tiny, tmp_path / "coded"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"from transformers import LlamaForCausalLM\nopen({str(trace)!r}, 'w')\nclass Own(LlamaForCausalLM): pass\n"
    )
    edit_json(folder / "config.json", lambda config: config.update(auto_map={"AutoModelForCausalLM": "own.Own"}))
    consent, asked = ("--trust-remote-code", "--allow-unsandboxed-code"), ("-p", "Hello", "-n", 2)
    (cell,) = built(farm, folder, "--to", "safetensors:fp32", *consent, out=tmp_path / "out")
    untrusted = shutil.copytree(cell, tmp_path / "untrusted")
    edit_json(untrusted / "manifest.json", lambda manifest: manifest["entry"]["model"].update(trust_remote_code=False))
    for arguments, message in (
        ([cell, consent[1]], "pass --trust-remote-code"),
        ([cell, consent[0]], "pass --allow-unsandboxed-code"),
        ([untrusted, *consent], "was not built as trusted"),
    ):
        done = use(farm, "run", *arguments, *asked)
        assert done.returncode and message in done.stderr and not trace.exists()
    if runs:
        assert answers(farm, "run", cell, *consent, *asked)[0]["tokens"] == 2 and trace.exists()


@pytest.mark.slow
def test_embeddings_agree_between_formats(any_farm, tmp_path):
    cells = built(any_farm, "sentence-transformers/all-MiniLM-L6-v2", *FORMATS, "--to", "onnx:fp32", out=tmp_path)
    rows = answers(any_farm, "compare", *cells, "-p", FRANCE)
    assert [(len(row["embedding"]), round(row["cosine"], 4)) for row in rows] == [(384, 1)] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prompt", "count"),
    [
        ("classifier", "a fine day", 3),
        ("masked", "a [MASK] day", 5),
        ("answers", "who?\nthe pilot", 1),
        ("t5", "abc", 0),
    ],
)
def test_other_heads_agree_between_formats(farms, small_models, tmp_path, name, prompt, count):
    cells = built(farms["native"], small_models[name], "--to", "safetensors:fp32", "--to", "onnx:fp32", out=tmp_path)
    first, second = answers(farms["native"], "compare", *cells, "-p", prompt, "-n", 8, "--frequency-penalty", 2)
    assert len(first["labels"] or ()) == count and first["text"]
    assert second["first_difference"] is None


@pytest.mark.slow
def test_an_old_exporters_graph_runs_and_a_model_of_images_is_refused(farms, small_models, tmp_path):
    farm = farms["native"]
    (old,) = built(farm, small_models["classifier"], "--to", "onnx:fp32", "--toolchain", "torch-1.4", out=tmp_path)
    assert sum(label["score"] for label in answers(farm, "run", old, "-p", "a day")[0]["labels"]) == pytest.approx(1)
    (pictures,) = built(farm, small_models["vit"], "--to", "safetensors:fp32", out=tmp_path)
    assert "takes more than text" in use(farm, "run", pictures, "-p", "a day").stderr


@pytest.mark.slow
def test_each_token_gets_its_label(farms, small_models, tmp_path):
    folder = linked_copy(small_models["classifier"], tmp_path / "tagger")
    edit_json(folder / "config.json", lambda config: config.update(architectures=["BertForTokenClassification"]))
    (cell,) = built(farms["native"], folder, "--to", "safetensors:fp32", out=tmp_path / "out")
    (answer,) = answers(farms["native"], "run", cell, "-p", "a b c")
    assert [label["label"][:-1] for label in answer["labels"]] == ["a: LABEL_", "b: LABEL_", "c: LABEL_"]
