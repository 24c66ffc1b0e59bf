"""What is found in a source, and how it is mended, before any step runs."""

import json
import shutil
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import odd_models as odd
from fake_hub import REPO, FakeHub
from farm import edit_json, edit_tensors, linked_copy, modelfarm, rewrite
from modelfarm.core.errors import FarmError
from modelfarm.core.events import Events
from modelfarm.sources import diagnosis, local
from modelfarm.sources.lock import Lock
from modelfarm.sources.resolve import Model, Resolver
from modelfarm.store.store import Store


@pytest.fixture
def folder(tiny, tmp_path):
    return linked_copy(tiny, tmp_path / "model")


@pytest.fixture
def resolve(folder, tmp_path):
    resolver = Resolver(Store(tmp_path / "store"), Lock(None), Events())
    return lambda source=folder, **options: resolver.resolve(Model("model", source, **options))


def config_with(file="config.json", **settings):
    return lambda folder: edit_json(folder / file, lambda config: config.update(settings))


def without(*names):
    return lambda folder: [(folder / name).unlink() for name in names]


def test_one_kind_of_weights_is_taken_with_the_modules_and_no_clutter(folder, resolve):
    odd.trainer_leftovers(folder)
    (folder / "2_Dense").mkdir()
    shutil.copy(folder / odd.WEIGHTS, folder / "2_Dense")
    for name in ("pytorch_model.bin", "2_Dense/pytorch_model.bin", "modeling.py"):
        (folder / name).write_bytes(b"\x80")
    (folder / "modules.json").write_text("[]")

    def taken(**options):
        return [name for name in resolve(**options).stored.paths if not name.endswith((".json", ".txt"))]

    assert taken() == ["2_Dense/model.safetensors", "model.safetensors"]
    assert taken(ignore=("*.safetensors",)) == ["2_Dense/pytorch_model.bin", "pytorch_model.bin"]
    assert "modeling.py" in taken(trust_remote_code=True)


def test_a_sound_model_is_left_as_it_is(resolve):
    resolved = resolve()
    assert (resolved.mended, resolved.portable, resolved.notes) == ({}, {}, ())


def stale_index(folder):
    odd.sharded(folder)
    edit_json(folder / f"{odd.WEIGHTS}.index.json", lambda index: index["weight_map"].update(extra=odd.SHARDS[0]))


def no_index(folder):
    odd.sharded(folder)
    (folder / f"{odd.WEIGHTS}.index.json").unlink()


def cut_pickle(folder):
    (folder / odd.WEIGHTS).unlink()
    (folder / "pytorch_model.bin").write_bytes(b"PK\x03\x04" + bytes(99))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: rewrite(folder / odd.WEIGHTS, b""), "no readable safetensors header"),
        (lambda folder: odd.lfs_pointer(folder, "tokenizer.json"), "tokenizer.json is a Git LFS pointer"),
        (lambda folder: rewrite(folder / "config.json", b'{"a": 1,\n}'), "config.json is not valid JSON.*line"),
        (lambda folder: rewrite(folder / "config.json", b"[]"), "config.json does not hold a JSON object"),
        (lambda folder: rewrite(folder / "config.json", b"[" * 200_000), "config.json is not valid JSON"),
        (lambda folder: rewrite(folder / "tokenizer_config.json", '{"a": "모델"}'.encode("cp949")), "not UTF-8"),
        (lambda folder: edit_tensors(folder, lambda tensors: tensors.pop(odd.MATRIX)), f"lack {odd.MATRIX}"),
        (without("config.json"), "no config.json"),
        (
            without(*("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.json")),
            "no tokenizer",
        ),
        (stale_index, "lists extra, which no shard holds"),
        (no_index, "but not model.safetensors.index.json"),
        (cut_pickle, "pytorch_model.bin is cut short"),
        (config_with(architectures=None), "no `architectures`"),
        (config_with(num_hidden_layers=3), "weights end at layer 1"),
        (config_with(num_key_value_heads=2), r"k_proj.weight has the shape \[256, 256\].*\[128, 256\]"),
        (config_with(vocab_size=50000), "vocab_size: 50000.*49152 rows"),
        (config_with(quantization_config={"quant_method": "awq"}), r"already quantized \(awq\)"),
        (config_with(model_type="homemade", auto_map={"AutoConfig": "own.Config"}), r"own\.py(?s:.*)trust_remote_code"),
        (config_with("tokenizer_config.json", chat_template="\n{% if x %}"), "not valid Jinja at line 2"),
    ],
)
def test_a_fault_is_refused_with_its_cause_and_a_remedy(folder, resolve, damage, message):
    damage(folder)
    with pytest.raises(FarmError, match=message) as raised:
        resolve()
    assert len(str(raised.value).splitlines()) == 2


@pytest.mark.parametrize(
    "quirk",
    [
        lambda folder: odd.added_tokens(folder, ["<mask>", "<image_soft_token>"]),
        lambda folder: edit_tensors(
            folder, lambda t: [t.update({n.removeprefix("model."): t.pop(n)}) for n in list(t)]
        ),
        lambda folder: edit_tensors(
            folder, lambda t: t.update({"model.layers.0.rope.inv_freq": ("F32", (1,), bytes(4))})
        ),
        config_with(auto_map={"AutoConfig": "configuration_llama.LlamaConfig"}),
    ],
    ids=["placeholders without rows", "no prefix", "a stored buffer", "code that transformers has since taken in"],
)
def test_a_harmless_quirk_passes_in_silence(folder, resolve, quirk):
    quirk(folder)
    assert resolve().notes == ()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 300) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
KEYS = "architectures model_type text_config auto_map rope_parameters rope_scaling vocab_size hidden_size eos_token_id"
KEYS += " quantization_config chat_template eos_token added_tokens_decoder extra_special_tokens tokenizer_class"


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from(KEYS.split()), JSON, max_size=2))
def test_any_value_in_a_config_gives_a_result_or_a_message(tiny, folder, resolve, settings):
    for name in ("config.json", "tokenizer_config.json"):
        rewrite(folder / name, json.dumps(json.loads((tiny / name).read_bytes()) | settings).encode())
    try:
        assert resolve(ignore=("tokenizer.json", "vocab.json")).shape
    except FarmError as error:
        assert "\n" in str(error)


def test_files_saved_on_windows_mean_the_same(folder, resolve):
    clean = resolve()
    odd.saved_on_windows(folder)
    assert json.loads(resolve().mended["config.json"].decode()) == resolve().config == clean.config


def test_special_tokens_are_written_wherever_they_are_read(folder, resolve):
    (folder / "generation_config.json").write_text('{"eos_token_id": [2, 7]}')
    tokens = (("eos_token", "<|endoftext|>"), ("pad_token", "<filename>"))
    mended = {name: json.loads(content) for name, content in resolve(special_tokens=tokens).mended.items()}
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        assert dict(tokens).items() <= mended[name].items()
    assert (mended["config.json"]["eos_token_id"], mended["config.json"]["pad_token_id"]) == (0, 6)
    assert mended["generation_config.json"] == {"eos_token_id": [0, 7, 2], "pad_token_id": 6}, "replies still end"
    with pytest.raises(FarmError, match=r"'\[PAD\]' cannot be the pad_token"):
        resolve(special_tokens=(("pad_token", "[PAD]"),))


def test_a_llama_tokenizer_adds_the_token_that_its_config_asks_for(folder, resolve):
    config_with("tokenizer_config.json", tokenizer_class="LlamaTokenizerFast", add_bos_token=True)(folder)
    processor = json.loads(resolve().mended["tokenizer.json"])["post_processor"]
    assert processor["single"][0]["SpecialToken"]["id"] == "<|im_start|>"


EACH = "{% for m in messages %}", "{% endfor %}"
BY_ROLE = "{%% if m.role == 'user' %%}{{ m.content }}<filename>{%% else %%}%s{%% endif %%}"


@pytest.mark.parametrize(
    ("turn", "stops"),
    [
        ("<|im_start|>{{ m.role }}\n{{ m.content | trim }}\n<reponame>", [2, 4]),
        ("{% set content = '<|im_start|>' + m['content'] + '<reponame>' %}{{ content }}", [2, 4]),
        (BY_ROLE % "{% generation %}{{ m.content }}<reponame>{% endgeneration %}", [2, 4]),
        (BY_ROLE % "{{ m.content + eos_token }}", None),
        ("<reponame>{{ m.content }}", None),
    ],
)
def test_only_the_token_that_follows_a_reply_is_made_a_stop_token(folder, resolve, turn, stops):
    template = turn.join(EACH) + "{% if add_generation_prompt %}<|im_start|>{% endif %}"
    config_with("tokenizer_config.json", chat_template=template)(folder)
    assert json.loads(resolve().mended.get("generation_config.json", "{}")).get("eos_token_id") == stops


def test_an_adapters_tokenizer_wins_and_its_base_can_be_named(tiny, folder, resolve, tmp_path):
    odd.template_file(folder)
    adapter = odd.lora_adapter(linked_copy(tiny, tmp_path / "adapter"), "/trained/elsewhere")
    shutil.copy(tiny / "tokenizer_config.json", adapter)
    with pytest.raises(FarmError, match=r"/trained/elsewhere(?s:.*)--base"):
        resolve(adapter)
    resolved = resolve(adapter, base=folder)
    assert list(resolved.adapter.paths) == ["adapter_config.json", "adapter_model.safetensors"]
    assert resolved.mended == {"tokenizer_config.json": (tiny / "tokenizer_config.json").read_bytes()}
    assert "chat_template.jinja" not in resolved.stored.paths


def test_an_adapter_that_is_in_doubt_is_refused(tiny, folder, resolve):
    with pytest.raises(FarmError, match="do not fit the base"):
        resolve(odd.lora_adapter(folder, tiny, width=64))
    with pytest.raises(FarmError, match="no other kind is merged"):
        resolve(odd.lora_adapter(folder, tiny, peft_type="PROMPT_TUNING"))
    for path in tiny.iterdir():
        (folder / path.name).symlink_to(path)
    with pytest.raises(FarmError, match="both a LoRA adapter and"):
        resolve()
    assert not resolve(ignore=("adapter_*",)).adapter


def test_a_diagnosis_is_remembered_until_a_file_changes(folder, resolve, monkeypatch):
    odd.never_stops(folder)
    monkeypatch.setattr(local, "_SETTLING_NS", 0)
    first = resolve()
    with monkeypatch.context() as patch:
        patch.delattr(diagnosis, "diagnose")
        assert (resolve().mended, resolve().notes, resolve().shape) == (first.mended, first.notes, first.shape)
    time.sleep(0.02)
    odd.missing_head(folder)
    with pytest.raises(FarmError, match="lm_head"):
        resolve()


@pytest.fixture
def hub(tiny, tmp_path):
    hub = FakeHub()
    hub.files = {path.name: path.read_bytes() for path in tiny.iterdir()}
    env = {"HF_ENDPOINT": hub.endpoint, "HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": ""}
    places = ("--store", tmp_path / "store", "--runtime", "native", "--json")
    hub.run = lambda *arguments: modelfarm(*arguments, *places, cwd=tmp_path, env=env)
    yield hub
    hub.stop()


def test_check_lists_every_finding_of_a_hub_model_from_its_header(hub, folder):
    for damage in (odd.missing_head, odd.added_tokens, odd.never_stops, config_with(architectures=["NewForCausalLM"])):
        damage(folder)
    hub.push({path.name: path.read_bytes() for path in folder.iterdir()})
    ran = hub.run("check", REPO, "--to", "gguf")
    assert (ran.status, ran.json["ok"]) == (1, False)
    assert [finding["level"] for finding in ran.json["findings"]] == ["error", "mended", "error", "error"]
    assert "cannot convert NewForCausalLM" in ran.json["findings"][-1]["cause"]
    assert all(finding["remedy"] for finding in ran.json["findings"])
    assert [asked for path, asked in hub.requests if path.endswith(".safetensors")] == ["bytes=0-131071"]
    hub.token = "hf_notOurs"
    assert "is gated" in hub.run("check", REPO, "--revision", "other").json["findings"][0]["cause"]
    assert "no such model" in hub.run("check", "someone/modle").json["findings"][0]["cause"]


def test_an_adapters_base_is_pinned_at_its_revision_until_it_is_updated(hub, folder, tmp_path):
    first = hub.push(hub.files, "v1")
    odd.lora_adapter(folder, REPO, revision="v1")
    (tmp_path / "m.yaml").write_text("models: ./model\ntargets: {format: gguf, precision: F16}")

    def pins(*options):
        hub.run("build", "m.yaml", "--memory", "64M", *options)  # too little to go on with
        return json.loads((tmp_path / "m.lock").read_bytes())["models"]

    assert pins() == {f"{REPO}@v1": first}
    second = hub.push(hub.files | {"README.md": b"new"}, "v1")
    assert pins() == {f"{REPO}@v1": first}
    assert pins("--update") == {f"{REPO}@v1": second}


def test_an_adapter_on_the_hub_cannot_name_a_local_folder(hub, tiny, folder):
    hub.push({path.name: path.read_bytes() for path in odd.lora_adapter(folder, tiny).iterdir()})
    assert "neither a Hub id" in hub.run("check", REPO).json["findings"][0]["cause"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "repo",
    [
        "google-bert/bert-base-uncased",
        "openai-community/gpt2",
        "google-t5/t5-small",
        "facebook/bart-large-cnn",
        "microsoft/resnet-50",
        "google/vit-base-patch16-224",
        "openai/whisper-tiny",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_published_models_have_no_findings(resolve, repo):
    assert resolve(repo).notes == ()


@pytest.mark.parametrize(
    ("architecture", "stage", "task"),
    [
        ("LlamaForSequenceClassification", "Transformer", "text-classification"),
        ("LlamaForCausalLM", "Pooling", "feature-extraction"),
    ],
)
def test_only_pooling_makes_a_sentence_transformer_drop_its_head(folder, resolve, architecture, stage, task):
    config_with(architectures=[architecture], tie_word_embeddings=False)(folder)
    (folder / "modules.json").write_text(json.dumps([{"type": f"sentence_transformers.models.{stage}", "path": ""}]))
    assert resolve().shape.task == task


def test_what_would_mislead_a_reader_of_the_exported_folder_is_rewritten(folder, resolve):
    config_with(auto_map={"AutoModel": "modeling.Model"}, scale_decoder_outputs=False)(folder)
    config_with("tokenizer_config.json", tokenizer_class="LlamaTokenizerFast")(folder)
    resolved = resolve()
    assert "auto_map" not in resolved.config
    assert resolved.config["tie_word_embeddings"] is False
    assert json.loads(resolved.portable["tokenizer_config.json"])["tokenizer_class"] == "PreTrainedTokenizerFast"


def test_an_encoder_that_names_no_class_is_taken_without_a_head(folder, resolve):
    config_with(architectures=None, model_type="deberta-v2")(folder)
    assert (resolve().config["architectures"], resolve().shape.task) == (["DebertaV2Model"], "feature-extraction")
