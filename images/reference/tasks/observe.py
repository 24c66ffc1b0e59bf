"""Run the original model once, and keep what every backend's artifacts are compared with."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from harness.closeness import save_cases
from harness.imports import uncollected
from harness.step import Step
from harness.tokenizer import mend_auto_tokenizer

with uncollected():
    import numpy as np
    import torch
    import transformers
    from transformers import AutoTokenizer, PreTrainedModel

    from . import cases, text
    from .adapter import load_original
    from .float32 import InFloat32
    from .loading import require_finite, require_rows_for_tokens
    from .versions import record_versions

CHUNKS = 2
CHUNK_TOKENS = 256
REPLY_TOKENS = 24
CONTINUATION_TOKENS = 8
# In nats. With less between stopping and going on, rounding may decide where a reply ends.
CLEAR_LEAD = 1.0


def run(step: Step) -> None:
    record_versions(step)
    torch.set_num_threads(step.threads)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    source, params = step.inputs["source"], step.job.params
    probes = json.loads((step.inputs["texts"] / "probes.json").read_bytes())

    step.progress(0.1, "loading the original")
    task, trusted = params["task"], params["trust_remote_code"]
    model = load_original(step.inputs, task, trusted)
    observed: dict[str, Any] = {"kind": "causal" if task == "text-generation" else "other", "task": task}
    tokenizer, prose = None, (step.inputs["texts"] / "verification.txt").read_text("utf-8")
    if not task.startswith("image"):
        mend_auto_tokenizer()
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=trusted)
        require_rows_for_tokens(source, tokenizer, model)
        observed["tokenizations"] = text.tokenizations(tokenizer, probes["texts"])
    step.progress(0.3, "running the original")
    if task == "text-generation":
        observed["chunks"] = _save_log_probabilities(model, tokenizer, prose, step.job.out / "logprobs.npy")
        step.progress(0.8, "generating")
        observed |= _generation(model, tokenizer, probes)
    else:
        inputs = cases.usual_inputs(task, model.config, source, tokenizer, prose)
        save_cases(step.job.out, [(given, cases.outputs_of(model, given)) for given in inputs])
    if params["embeds"] and tokenizer:
        observed["embeddings"] = [_embedding(model, tokenizer, source, sentence) for sentence in probes["sentences"]]
    (step.job.out / "reference.json").write_text(json.dumps(observed))


def _save_log_probabilities(model: PreTrainedModel, tokenizer: Any, prose: str, path: Path) -> list[list[int]]:
    """Saves the predictions for the second half of each chunk, where the model has context to go on."""
    length = min(CHUNK_TOKENS, getattr(model.config.get_text_config(), "max_position_embeddings", None) or CHUNK_TOKENS)
    start = [token for token in tokenizer("a").input_ids[:1] if token == tokenizer.bos_token_id]
    tokens, body = tokenizer(prose, add_special_tokens=False).input_ids, length - len(start)
    chunks = [start + tokens[index * body : (index + 1) * body] for index in range(CHUNKS)]
    saved = None
    for index, chunk in enumerate(chunks):
        with InFloat32():
            logits = model(torch.tensor([chunk]), use_cache=False).logits[0, length // 2 : -1]
        require_finite(logits, model)
        if saved is None:
            saved = np.lib.format.open_memmap(path, "w+", np.float32, (CHUNKS, *logits.shape))
        for position, row in enumerate(logits):
            saved[index, position] = row.log_softmax(-1).numpy()
        del logits
    return chunks


def _generation(model: PreTrainedModel, tokenizer: Any, probes: dict[str, Any]) -> dict[str, Any]:
    """In the stored precision: widening every weight again for each token would take longer than all the rest."""
    chat, limit, prompt = None, CONTINUATION_TOKENS, tokenizer(probes["opening"]).input_ids
    configured = model.generation_config.eos_token_id
    stops = {*(configured if isinstance(configured, list) else [configured]), tokenizer.eos_token_id}
    if tokenizer.chat_template:
        chat = {
            "renderings": text.renderings(tokenizer, probes["conversations"]),
            "prompt": text.chat_prompt(tokenizer, probes["question"]),
            "bos": tokenizer.bos_token or "",
            "end_of_turn": text.end_of_turn(tokenizer),
        }
        limit, prompt = REPLY_TOKENS, tokenizer(chat["prompt"], add_special_tokens=False).input_ids
        stops.add(chat["end_of_turn"])
    ends = sorted(stops - {None})
    # The model's own sampling settings and penalties would make the reply differ from a plain greedy one.
    model.generation_config = transformers.GenerationConfig(
        max_new_tokens=limit, eos_token_id=ends or None, return_dict_in_generate=True, output_logits=True
    )
    ids = torch.tensor([prompt])
    generated = model.generate(ids, attention_mask=torch.ones_like(ids))
    reply = generated.sequences[0, len(prompt) :].tolist()
    ended = reply[-1] in ends
    clearly = ended and all(abs(_lead_of_stopping(logits[0], ends)) > CLEAR_LEAD for logits in generated.logits)
    return {
        "generation": {"prompt": prompt, "reply": reply, "ended": ended, "clearly": clearly, "limit": limit},
        "chat": chat,
    }


def _lead_of_stopping(logits: torch.Tensor, ends: list[int]) -> float:
    return float(logits[ends].max() - logits.index_fill(0, torch.tensor(ends), -torch.inf).max())


def _pooling(source: Path) -> str | None:
    if not (source / "modules.json").exists():
        return None
    for module in json.loads((source / "modules.json").read_bytes()):
        if module["type"].endswith("Pooling"):
            config = json.loads((source / module["path"] / "config.json").read_bytes())
            chosen = [key.removeprefix("pooling_mode_") for key, value in config.items() if value is True]
            return str(config.get("pooling_mode") or chosen[0]).split("_")[0]
    return None


def _embedding(model: PreTrainedModel, tokenizer: Any, source: Path, sentence: str) -> dict[str, Any]:
    ids = tokenizer(sentence, truncation=True, max_length=128).input_ids
    with InFloat32():
        states = model.base_model(torch.tensor([ids])).last_hidden_state[0]
    require_finite(states, model)
    pooled = {None: states, "mean": states.mean(0, keepdim=True), "cls": states[:1], "lasttoken": states[-1:]}
    # llama.cpp has no other pooling, so that a GGUF of any other fails its comparison, as it should.
    return {"ids": ids, "vectors": pooled.get(_pooling(source), states.amax(0, keepdim=True)).tolist()}
