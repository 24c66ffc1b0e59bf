"""Ways in which people's model folders differ from a tidy one. Each changes a linked copy of a sound model."""

import json
import math
import struct

import numpy as np
from random_model import read_safetensors, save_tensors

from farm import edit_json, edit_tensors, rewrite

WEIGHTS = "model.safetensors"
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
MATRIX = "model.layers.1.mlp.down_proj.weight"
ADAPTED = "model.layers.0.self_attn.v_proj"
TURN_END = "<|over|>"


def clean(folder):
    """Real files, where the other cases have links."""
    for path in list(folder.iterdir()):
        rewrite(path, path.read_bytes())


def hub_links(folder):
    assert all(path.is_symlink() for path in folder.iterdir())


def sharded(folder):
    tensors = read_safetensors(folder / WEIGHTS)
    places = {name: SHARDS[2 * number >= len(tensors)] for number, name in enumerate(tensors)}
    for shard in SHARDS:
        save_tensors(folder / shard, {name: tensors[name] for name in places if places[name] == shard})
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    (folder / WEIGHTS).unlink()


def trainer_leftovers(folder, content=b"one epoch"):
    for name in ("optimizer.pt", "training_args.bin", "trainer_state.json", f"checkpoint-20/{WEIGHTS}"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def template_file(folder):
    template = json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"]
    (folder / "chat_template.jinja").write_text("{# from its own file #}" + template)
    edit_json(folder / "tokenizer_config.json", lambda config: config.pop("chat_template"))


def rope_parameters(folder):
    def as_transformers_5(config):
        config["rope_parameters"] = {"rope_theta": config.pop("rope_theta"), "rope_type": "default"}
        config["dtype"] = config.pop("torch_dtype")
        del config["rope_scaling"]

    edit_json(folder / "config.json", as_transformers_5)


def never_stops(folder):
    """llama.cpp knows the usual end of a turn by its text, so it gets another."""
    for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.json"):
        rewrite(folder / name, (folder / name).read_bytes().replace(b"<|im_end|>", TURN_END.encode()))
        if "token" in name and name != "tokenizer.json":
            edit_json(folder / name, lambda config: config.update(eos_token="<|endoftext|>"))
    for name in ("config.json", "generation_config.json"):
        if (folder / name).exists():
            edit_json(folder / name, lambda config: config.update(eos_token_id=0))


def saved_on_windows(folder):
    for name, encoding in (("config.json", "utf-16"), ("tokenizer_config.json", "utf-8-sig")):
        text = json.dumps(json.loads((folder / name).read_bytes()), indent=4)
        rewrite(folder / name, text.replace("\n", "\r\n").encode(encoding))


def lora_adapter(folder, base, width=256, **config):
    for path in list(folder.iterdir()):
        path.unlink()
    random, prefix = np.random.default_rng(1), f"base_model.model.{ADAPTED}"
    shapes = {f"{prefix}.lora_A.weight": (2, width), f"{prefix}.lora_B.weight": (width, 2)}
    factors = {
        name: ("F32", shape, random.normal(0, 0.1, shape).astype("f4").tobytes()) for name, shape in shapes.items()
    }
    save_tensors(folder / "adapter_model.safetensors", factors)
    settings = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 2, "lora_alpha": 6, "target_modules": [ADAPTED]}
    (folder / "adapter_config.json").write_text(
        json.dumps({**settings, "base_model_name_or_path": str(base), **config})
    )
    return folder


def lfs_pointer(folder, name=WEIGHTS):
    rewrite(folder / name, b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")


def truncated(folder):
    rewrite(folder / WEIGHTS, (folder / WEIGHTS).read_bytes()[:-64])


def missing_shard(folder):
    sharded(folder)
    (folder / SHARDS[1]).unlink()


def missing_head(folder):
    edit_json(folder / "config.json", lambda config: config.update(tie_word_embeddings=False))


def added_tokens(folder, contents=("<|tool|>", "<|result|>")):
    options = {"special": True, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    tokens = [{"id": index, "content": content, **options} for index, content in enumerate(contents, 49152)]
    edit_json(folder / "tokenizer.json", lambda tokenizer: tokenizer["added_tokens"].extend(tokens))


def set_weight(folder, value, name=MATRIX, row=5):
    """In a bfloat16 model, and by default in a row that no sample takes."""

    def change(tensors):
        dtype, shape, data = tensors[name]
        at = 2 * row * shape[1]
        tensors[name] = (dtype, shape, data[:at] + struct.pack("<f", value)[2:] + data[at + 2 :])

    edit_tensors(folder, change)
    return folder


def nan_weight(folder):
    set_weight(folder, math.nan)


def beyond_fp16(folder):
    set_weight(folder, 1e5)
