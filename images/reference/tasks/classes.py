"""Which class loads a model, in transformers 3, 4 and 5. Python 3.7 and later."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import transformers

from harness.step import StepError

AUTO_CLASSES = {
    "text-generation": "AutoModelForCausalLM",
    "text2text-generation": "AutoModelForSeq2SeqLM",
    "feature-extraction": "AutoModel",
    "fill-mask": "AutoModelForMaskedLM",
    "text-classification": "AutoModelForSequenceClassification",
    "token-classification": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
    "image-classification": "AutoModelForImageClassification",
    "image-feature-extraction": "AutoModel",
}


def model_class(source: Path, task: str | None) -> Any:
    config = json.loads((source / "config.json").read_bytes())
    architecture = config["architectures"][0]
    sees = "vision_config" in config and not config.get("auto_map")
    # The causal classes lack most vision-language models, and for T5's encoder AutoModel would add the decoder.
    if not task or ((sees or architecture.endswith("EncoderModel")) and hasattr(transformers, architecture)):
        return getattr(transformers, architecture)
    return getattr(transformers, AUTO_CLASSES[task])


def require_all_weights(missing_keys: Iterable[str]) -> None:
    """transformers fills what is missing with random numbers. No output here reads the pooler that it adds to BERT."""
    missing = sorted(name for name in missing_keys if not name.startswith("pooler."))
    if missing:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        raise StepError(
            f"the weights lack {', '.join(missing[:3])}{more}, which config.json calls for.\n"
            "Save the model again whole, or correct config.json (`tie_word_embeddings` if the head is shared)."
        )
