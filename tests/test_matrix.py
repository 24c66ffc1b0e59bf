import json
import re
import unicodedata

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from farm import ROOT, linked_copy, modelfarm
from modelfarm.backends import FORMATS
from modelfarm.backends.gguf_types import BITS
from modelfarm.cli.parser import make_parser
from modelfarm.core.errors import UsageError
from modelfarm.matrix.document import Document
from modelfarm.matrix.load import load_matrix
from modelfarm.matrix.schema import matrix_schema

TWO_MODELS = """\
models:
  - org/alpha
  - {source: org/beta, name: bot, revision: 24.10}
targets:
  - {format: gguf, precision: [q4_k_m, Q8_0, fp16]}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, runtime="docker"):
        (tmp_path / "m.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_matrix(Document.read(tmp_path / "m.yaml"), FORMATS, runtime)

    return load


def ids(requests):
    return [request.id for request in requests]


def mistakes(load, text):
    with pytest.raises(UsageError) as raised:
        load(text)
    return re.sub(r"\S*m\.yaml", "m.yaml", str(raised.value)).splitlines()


def test_lists_are_axes_and_spellings_are_normalised(load):
    cells = [f"{model}/gguf-{precision}" for model in ("alpha", "bot") for precision in ("Q4_K_M", "Q8_0", "F16")]
    assert ids(load(TWO_MODELS).requests) == cells


def test_a_version_stays_as_typed(load):
    assert load(TWO_MODELS).models[1].revision == "24.10"


def test_other_axes_name_only_the_cells_that_they_change(load):
    text = """
    models: org/m
    targets:
      - {format: gguf, precision: [Q4_0, Q8_0], imatrix: [true, false]}
      - {format: gguf, precision: Q8_0, toolchain: [llamacpp-0.7.0, llamacpp-b9222]}
    """
    assert ids(load(text).requests) == [
        "m/gguf-Q4_0",
        "m/gguf-Q4_0-no-imatrix",
        "m/gguf-Q8_0",
        "m/gguf-Q8_0-llamacpp-b9222",
    ]


def test_exclude_needs_all_of_its_fields_to_match(load):
    matrix = load(
        TWO_MODELS + "exclude:\n  - {model: bot, precision: [q8_0, fp16]}\n  - {model: org/a*, precision: Q4*}"
    )
    assert ids(matrix.requests) == ["alpha/gguf-Q8_0", "alpha/gguf-F16", "bot/gguf-Q4_K_M"]


@pytest.mark.parametrize(("pattern", "count"), [("bot", 3), ("*q8_0", 2), ("gguf-F16", 2), ("alpha/gguf-Q4_K_M", 1)])
def test_only(load, pattern, count):
    assert len(load(TWO_MODELS).only([pattern])) == count


def test_only_that_matches_nothing_is_an_error(load):
    with pytest.raises(UsageError, match="matches no cell"):
        load(TWO_MODELS).only(["bot", "gamma"])


def test_all_mistakes_come_at_once_with_lines_and_suggestions(load):
    text = """\
models:
  - {sorce: org/a}
  - {source: org/b, trust_remote_code: perhaps}
targets:
  - format: gguf
    precision:
      - Q8_0
      - Q4_KM
    toolchain: llamacpp-0.7
  - {format: guff, precision: Q8_0}
  - {format: gguf, precision: IQ1_S, imatrix: no}
exclude:
  - {precision: Q9_0}
target: []
"""
    assert mistakes(load, text) == [
        "m.yaml:2: unknown key `sorce`. Did you mean `source`?",
        "m.yaml:3: `trust_remote_code` must be true or false.",
        "m.yaml:8: gguf has no precision `Q4_KM`. Did you mean `Q4_K_M`?",
        "m.yaml:9: gguf has no toolchain `llamacpp-0.7`. Did you mean `llamacpp-0.7.0`?",
        "m.yaml:10: unknown format `guff`. Did you mean `gguf`?",
        "m.yaml:11: IQ1_S cannot be made without an importance matrix. Remove `imatrix: false`.",
        "m.yaml:13: no precision matches `Q9_0`. Did you mean `Q8_0`?",
        "m.yaml:14: unknown key `target`. Did you mean `targets`?",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not a matrix"),
        ("models: [a/x, b/X]\ntargets: {format: gguf, precision: F16}", "two models are named"),
        ("models: {source: a/b, name: ../up}\ntargets: {format: gguf, precision: F16}", "cannot name a folder"),
        ("models: a/b\ntargets: {format: gguf, precision: F16, precision: F32}", "given twice"),
        ("models: a/b\ntargets: {format: gguf, precision: F16, max_kl: [1, 2]}", "different options"),
        ("models: a/b\ntargets: {format: gguf, precision: Q4_0, calibration: absent.txt}", "is not a file"),
        ("toolchains: {x: {extends: llamacpp-git, repository: 'https://me:secret@git.invalid/x'}}", "or credentials"),
        ("models:\n\t- a/b", "m.yaml:2"),
        ("models:\n\xa0\xa0- a/b", "m.yaml:2: it is indented with a no-break"),
        ("models:\n  - ./tuned: final", "Put the name in quotes"),
        ("models: " + "[" * 5000, "may nest 16 deep"),
        ("models: &self [*self]", "may nest 16 deep"),
        (
            "a: &a [x, x]\n" + "".join(f"k{n}: &a{n} [{f'*a{n - 1 if n else str()}, ' * 9}]\n" for n in range(9)),
            "may nest",
        ),
        ("# padding\n" * 110_000, "larger than 1 MiB"),
        (
            f"models: [{', '.join(f'a/m{n}' for n in range(400))}]\ntargets: {{format: gguf, precision: {list(BITS)}}}",
            "10000 cells",
        ),
        ("models: [caf\xe9]".encode("latin-1"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_refusals_name_their_cause(load, text, cause):
    assert cause in "\n".join(mistakes(load, text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert ids(load(TWO_MODELS.replace("\n", "\r\n").encode(encoding)).requests) == ids(load(TWO_MODELS).requests)


@pytest.mark.parametrize("name", ["my model", "한국어 모델", "a, b: c", "1.7B", "-v2"])
def test_a_folder_of_any_name_is_found_from_a_matrix_and_from_the_command_line(load, tiny, tmp_path, monkeypatch, name):
    folder = linked_copy(tiny, tmp_path / unicodedata.normalize("NFD", name))
    (model,) = load(f'models: "{name}"\ntargets: {{format: gguf, precision: F16}}').models
    assert model.source == folder
    monkeypatch.chdir(tmp_path)
    typed = make_parser().parse_args(["convert", name, "--name", name, "--to", "gguf:F16"])
    assert (typed.model.removeprefix("./"), typed.name) == (name, name)


@given(st.lists(st.sampled_from(sorted(BITS)), min_size=1), st.randoms())
def test_order_case_and_repetition_do_not_change_the_cells(precisions, random):
    typed = ["".join(random.choice([letter, letter.lower()]) for letter in name) for name in precisions]
    document = Document("test", ROOT, {"models": ["a/b"], "targets": [{"format": "gguf", "precision": typed}]})
    assert sorted(ids(load_matrix(document, FORMATS, "docker").requests)) == sorted({f"b/gguf-{p}" for p in precisions})


WORDS = st.sampled_from(
    "models targets exclude toolchains source name format precision toolchain extends env path gguf F16 a/b ~x".split()  # noqa: SIM905
)
VALUES = st.recursive(
    WORDS | st.text(max_size=4), lambda v: st.lists(v, max_size=3) | st.dictionaries(WORDS, v, max_size=3)
)


@given(st.fixed_dictionaries({"models": VALUES, "targets": VALUES}, optional={"exclude": VALUES, "toolchains": VALUES}))
def test_any_document_loads_or_gets_a_usage_error(data):
    try:
        assert load_matrix(Document("test", ROOT, data), FORMATS, "docker").requests
    except UsageError as error:
        assert str(error).startswith("test")


def examples():
    yield from (path.read_text() for path in ROOT.glob("matrices/*.yaml"))
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        yield from re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("text", list(examples()), ids=lambda text: text[-30:])
def test_shipped_and_documented_matrices_load_and_fit_the_schema(load, tmp_path, text):
    for name in re.findall(r"(?:calibration|imatrix_file): ([\w.-]+)", text):
        (tmp_path / name).touch()
    assert load(text).requests
    jsonschema.validate(yaml.safe_load(text), matrix_schema(FORMATS))


def test_the_schema_rejects_a_misspelt_type():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(TWO_MODELS.replace("Q8_0", "Q9_0")), matrix_schema(FORMATS))


def test_the_shipped_schema_is_current():
    assert modelfarm("schema").ok().json == json.loads((ROOT / "matrices/schema.json").read_bytes())
