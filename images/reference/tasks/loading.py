"""Load the original model, and refuse one that transformers would quietly complete with random weights."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
import transformers

from harness.step import StepError
from harness.weights import matrix_dtypes


def load_model(source: Path, kind: str, trusted: bool) -> Any:
    loader = transformers.AutoModelForCausalLM if kind == "causal" else transformers.AutoModel
    stored = matrix_dtypes(source)
    # In the stored dtype, transformers leaves the weights mapped instead of copying them.
    dtype = getattr(torch, next(iter(stored))) if len(stored) == 1 else torch.float32
    model, report = loader.from_pretrained(source, dtype=dtype, trust_remote_code=trusted, output_loading_info=True)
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


def require_rows_for_tokens(tokenizer: Any, model: Any) -> None:
    tokens, rows = max(tokenizer.get_vocab().values()) + 1, model.get_input_embeddings().weight.shape[0]
    if tokens > rows:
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
