"""The Python API and shell completion."""

import json
import re
import subprocess
import sys
from dataclasses import asdict

import pytest

import modelfarm
from farm import BARE, CPUS, ROOT
from farm import modelfarm as command


class Listener(modelfarm.Events):
    def __init__(self):
        self.labels = []

    def started(self, label):
        self.labels.append(label)


def test_importing_it_loads_nothing_else():
    code = "import sys; before = {*sys.modules}; import modelfarm; print(*{*sys.modules} - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if not name.startswith(("importlib", "warnings"))] == ["modelfarm"]
    assert {"build", "plan", "FarmError"} <= set(dir(modelfarm))


def test_it_gives_what_the_command_line_prints(farms, tiny, tmp_path, capfd):
    farm, listener = farms["native"], Listener()
    matrix = {"models": [tiny, tmp_path / "absent"], "targets": [{"format": "gguf", "precision": ("Q8_0",)}]}
    options = {"store": farm.store, "out": tmp_path / "out", "runtime": "native", "cpus": CPUS, "memory": "4G"}
    options |= {"verify": False, "imatrix": False}
    ahead = modelfarm.plan(matrix, **options)
    built = modelfarm.build(matrix, events=listener, **options)
    assert capfd.readouterr() == ("", "")
    assert set(listener.labels) <= {step.label for step in ahead.steps if step.runs} | {"toolchain llamacpp-b9222"}
    good, bad = built.cells
    assert (good.files[0].read_bytes()[:4], good.verdict, built.report.is_file()) == (b"GGUF", "unverified", True)
    assert (built.ok, bad.status, "does not exist" in bad.error) == (False, "failed", True)

    (file := tmp_path / "m.yaml").write_text(json.dumps(matrix, default=str))
    for name in ("plan", "build"):
        result = getattr(modelfarm, name)(str(file), only="tiny", **options)
        printed = farm(name, file, *BARE, "--only", "tiny", "--out", tmp_path / "out").ok().json
        assert (result.ok, json.loads(json.dumps(asdict(result), default=str))) == (True, printed)


@pytest.mark.parametrize(
    ("options", "words"),
    [({}, "has no precision `Q9`"), ({"memory": "lots"}, "memory is"), ({"runtime": "podman"}, "no runtime")],
)
def test_mistakes_raise(tmp_path, options, words):
    matrix = {"models": [tmp_path], "targets": [{"format": "gguf", "precision": "Q9"}]}
    with pytest.raises(modelfarm.UsageError, match=words):
        modelfarm.plan(matrix, **{"store": tmp_path / "store", "runtime": "native", **options})
    with pytest.raises(TypeError, match="verfiy"):
        modelfarm.build(matrix, verfiy=False)


@pytest.mark.slow
def test_a_type_checker_accepts_the_docs_and_finds_a_wrong_keyword(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    (tmp_path / "use.py").write_text("\n".join([*examples, "modelfarm.build('m.yaml', cpus='two')"]))
    found = subprocess.run([sys.executable, "-m", "mypy", "--strict", "use.py"], cwd=tmp_path, capture_output=True)
    (error,) = re.findall("error: .*", found.stdout.decode())
    assert 'Argument "cpus"' in error


def test_bash_completes_commands_options_choices_and_paths(tmp_path):
    script = command("completion", "bash").ok().out
    (tmp_path / "mine.yaml").touch()
    lines = ("rep", "build --no-v", "build --runtime na", "build mi", "publish --dry")
    asks = (
        f'COMP_WORDS=(modelfarm {line}); COMP_CWORD={len(line.split())}; _shtab_modelfarm; echo "${{COMPREPLY[@]}}"'
        for line in lines
    )
    done = subprocess.run(["bash"], input="\n".join([script, *asks]), cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["report replay", "--no-verify", "native", "mine.yaml", "--dry-run"]
