"""The model's class, where config.json leaves it out or an adapter has another."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .findings import MENDED, Finding
from .headers import Tensors
from .texts import CONFIG, Texts

# Several of these were published with no class.
_ENCODERS = {
    "albert": "Albert",
    "bert": "Bert",
    "deberta": "Deberta",
    "deberta-v2": "DebertaV2",
    "distilbert": "DistilBert",
    "electra": "Electra",
    "mpnet": "MPNet",
    "roberta": "Roberta",
    "xlm-roberta": "XLMRoberta",
}
_HEADS = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}
_LABELS = re.compile(r"\.(score|classifier(\.out_proj)?|qa_outputs)\.weight$")


def name_missing_class(texts: Texts) -> Iterator[Finding]:
    config = texts.json(CONFIG)
    if not config.get("architectures") and (family := _ENCODERS.get(config.get("model_type", ""))):
        texts.write(CONFIG, {**config, "architectures": [f"{family}Model"]})
        cause = f"config.json names no class, so it is taken as {family}Model, without any head"
        yield Finding(cause, "Add `architectures` to keep one.", MENDED)


def follow_adapter(texts: Texts, settings: Mapping[str, Any], adapter: Tensors) -> None:
    """A classifier is trained as an adapter and a new head, on a base that has another head or none."""
    config = texts.draft(CONFIG)
    rows = [tensor.shape[0] for name, tensor in adapter.items() if tensor.shape and _LABELS.search(name)]
    if (ending := _HEADS.get(str(settings.get("task_type")))) and rows and config.get("architectures"):
        config["architectures"] = [re.sub(r"(For[A-Z]\w+|LMHeadModel|Model)$", ending, config["architectures"][0])]
        if len(config.get("id2label") or ()) != rows[0]:
            config["id2label"] = {str(index): f"LABEL_{index}" for index in range(rows[0])}
            config["label2id"] = {label: int(index) for index, label in config["id2label"].items()}
        texts.write(CONFIG, config)
