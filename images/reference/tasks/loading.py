"""Load the original model, and refuse one that transformers would quietly complete with random weights."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from harness.step import StepError
from harness.weights import stored_dtype

from .text import is_media_placeholder

_WORTH_A_FILE = 1 << 18


def _into_scratch_file(join: Any) -> Any:
    def joined(tensors: Any, dim: int = 0, **options: Any) -> Any:
        if options or sum(tensor.nbytes for tensor in tensors) < _WORTH_A_FILE or tensors[0].is_meta:
            return join(tensors, dim, **options)
        like = join([tensor.to("meta") for tensor in tensors], dim)
        with tempfile.NamedTemporaryFile() as file:
            mapped = torch.from_file(file.name, shared=True, size=like.numel(), dtype=like.dtype)
        return join(tensors, dim, out=mapped.view(like.shape))

    return joined


def load_model(source: Path, kind: str, trusted: bool) -> Any:
    """In the stored dtype, transformers leaves weights mapped. The experts that it merges are mapped too."""
    loader = transformers.AutoModelForCausalLM if kind == "causal" else transformers.AutoModel
    # Only eager attention has every model's details, such as Gemma 2's soft cap.
    options = {
        "dtype": getattr(torch, stored_dtype(source)),
        "attn_implementation": "eager",
        "trust_remote_code": trusted,
    }
    cat, stack = torch.cat, torch.stack
    torch.cat, torch.stack = _into_scratch_file(cat), _into_scratch_file(stack)
    try:
        model, report = loader.from_pretrained(source, output_loading_info=True, **options)
    finally:
        torch.cat, torch.stack = cat, stack
    missing = sorted(name for name in report["missing_keys"] if not name.startswith("pooler."))
    if missing:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        raise StepError(
            f"the weights lack {', '.join(missing[:3])}{more}, which config.json calls for.\n"
            "Save the model again whole, or correct config.json (`tie_word_embeddings` if the head is shared)."
        )
    if "experts" in "".join(name for name, _ in model.named_modules()):
        model.set_experts_implementation("eager")
    return model.eval()


def require_rows_for_tokens(source: Path, tokenizer: Any, model: Any) -> None:
    """A text-only model may share its tokenizer with a multimodal sibling, whose placeholders it never sees."""
    vocabulary, rows = tokenizer.get_vocab(), model.get_input_embeddings().weight.shape[0]
    if (source / "tokenizer.json").exists():  # other programs read the added tokens that transformers passes over
        added = json.loads((source / "tokenizer.json").read_bytes()).get("added_tokens", ())
        vocabulary |= {token["content"]: token["id"] for token in added}
    if any(index >= rows and not is_media_placeholder(token) for token, index in vocabulary.items()):
        tokens = max(vocabulary.values()) + 1
        raise StepError(
            f"the tokenizer has {tokens} tokens and the embedding only {rows} rows.\n"
            "Call `model.resize_token_embeddings(len(tokenizer))` and save again, or remove the added tokens."
        )


def require_finite(outputs: torch.Tensor, model: Any) -> None:
    if outputs.isfinite().all():
        return
    for name, weight in model.named_parameters():
        if not all(part.isfinite().all() for part in weight.flatten().split(1 << 22)):
            raise StepError(f"{name} holds NaN or infinity.\nUse a checkpoint from before the training diverged.")
    raise StepError("the original model gives NaN or infinity in float32.\nCheck its config.json and weights.")
