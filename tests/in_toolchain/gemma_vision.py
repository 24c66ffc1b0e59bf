"""A task that saves a tiny random Gemma 3, with its vision tower."""

import json

import torch
from transformers import Gemma3Config, Gemma3ForConditionalGeneration


def run(step):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"vocab_size": 49152, "num_key_value_heads": 1, "head_dim": 32, "query_pre_attn_scalar": 32}
    # Only every sixth layer attends to the whole context, and llama.cpp needs one that does.
    config = Gemma3Config(
        text_config={**sizes, **text, "num_hidden_layers": 6, "bos_token_id": 1, "eos_token_id": 2},
        vision_config={**sizes, "image_size": 224, "patch_size": 14},
        mm_tokens_per_image=16,
        image_token_index=49151,
    )
    model = Gemma3ForConditionalGeneration(config)
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight, std=0.1)  # it starts as zeros
    model.save_pretrained(step.job.out)
    processing = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "image_seq_length": 16}
    (step.job.out / "preprocessor_config.json").write_text(json.dumps(processing))
