"""Load the original model, and refuse one that transformers would quietly complete with random weights."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from harness.step import StepError
from harness.weights import not_finite, stored_dtype

from .classes import model_class, require_all_weights
from .text import is_media_placeholder

_WORTH_A_FILE = 1 << 18


def in_scratch_file(like: torch.Tensor) -> torch.Tensor:
    """An empty tensor that the system may page out."""
    with tempfile.NamedTemporaryFile() as file:
        return torch.from_file(file.name, shared=True, size=like.numel(), dtype=like.dtype).view(like.shape)


def _into_scratch_file(join: Any) -> Any:
    def joined(tensors: Any, dim: int = 0, **options: Any) -> Any:
        if options or sum(tensor.nbytes for tensor in tensors) < _WORTH_A_FILE or tensors[0].is_meta:
            return join(tensors, dim, **options)
        return join(tensors, dim, out=in_scratch_file(join([tensor.to("meta") for tensor in tensors], dim)))

    return joined


def load_model(
    source: Path,
    task: str,
    trusted: bool,
    dtype: str | None = None,
    attention: str | None = "eager",
    supplied: Collection[str] = (),
) -> Any:
    """In the stored dtype, transformers leaves weights mapped. The experts that it merges are mapped too.

    Only eager attention has every model's details, such as Gemma 2's soft cap. An adapter brings what is `supplied`.
    """
    options = {"dtype": dtype or stored_dtype(source), "attn_implementation": attention, "trust_remote_code": trusted}
    cat, stack = torch.cat, torch.stack
    torch.cat, torch.stack = _into_scratch_file(cat), _into_scratch_file(stack)
    try:
        model, report = model_class(source, task).from_pretrained(source, output_loading_info=True, **options)
    finally:
        torch.cat, torch.stack = cat, stack
    require_all_weights(name for name in report["missing_keys"] if name not in supplied)
    for module in model.modules():
        if hasattr(module, "scalar_embed_scale"):  # Gemma's would stay rounded to 16 bits in a float32 run
            module.embed_scale = torch.tensor(module.scalar_embed_scale, dtype=torch.float32)
    if hasattr(model, "set_experts_implementation") and "experts" in "".join(dict(model.named_modules())):
        model.set_experts_implementation("eager")
    return model.eval()


def require_rows_for_tokens(source: Path, tokenizer: Any, model: Any) -> None:
    """A text-only model may share its tokenizer with a multimodal sibling, whose placeholders it never sees."""
    vocabulary, rows = tokenizer.get_vocab(), model.get_input_embeddings().weight.shape[0]
    if (source / "tokenizer.json").exists():  # other programs read the added tokens that transformers passes over
        added = json.loads((source / "tokenizer.json").read_bytes()).get("added_tokens", ())
        vocabulary |= {token["content"]: token["id"] for token in added}
    if any(
        index >= rows and token != tokenizer.mask_token and not is_media_placeholder(token)
        for token, index in vocabulary.items()
    ):
        tokens = max(vocabulary.values()) + 1
        raise StepError(
            f"the tokenizer has {tokens} tokens and the embedding only {rows} rows.\n"
            "Call `model.resize_token_embeddings(len(tokenizer))` and save again, or remove the added tokens."
        )


def require_finite_weights(model: Any) -> None:
    for name, weight in model.named_parameters():
        if weight.numel() and not all(bound.isfinite() for bound in weight.detach().aminmax()):
            raise not_finite(name)


def require_finite(outputs: torch.Tensor, model: Any) -> None:
    if not outputs.isfinite().all():
        require_finite_weights(model)
        raise StepError("the original model gives NaN or infinity in float32.\nCheck its config.json and weights.")
