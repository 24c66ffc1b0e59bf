"""Answer prompts with an exported folder, in transformers and in the folder's own precision."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from answering.heads import Encoder
from answering.sampling import Chooser, Sampling
from answering.server import Server
from answering.text import Writer, decoder_start, settings_of
from harness.imports import uncollected
from harness.step import Step
from harness.tokenizer import mend_auto_tokenizer

with uncollected():
    import torch
    import transformers

    from reference.tasks.loading import load_model


def _generate(model: Any, start: list[int], prompt: list[int], sampling: Sampling, take: Callable[[int], bool]) -> None:
    """`generate` knows each model's kind of cache. It is left no choice of token."""
    choose = Chooser(sampling, start or prompt)

    def force(_: Any, scores: Any) -> Any:
        forced = torch.full_like(scores, -torch.inf)
        forced[0, choose(scores[0].float().numpy())] = 0
        return forced

    ids = torch.tensor([prompt])
    model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=sampling.max_tokens,
        logits_processor=[force],
        stopping_criteria=[lambda tokens, *_, **__: torch.tensor([not take(int(tokens[0, -1]))])],
        **({"decoder_input_ids": torch.tensor([start])} if start else {}),
    )


def _encode(model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    with torch.inference_mode():
        outputs = model(**{name: torch.from_numpy(array) for name, array in inputs.items()})
    return {name: value.float().numpy() for name, value in outputs.items() if torch.is_tensor(value)}


def run(step: Step) -> None:
    torch.set_num_threads(step.threads)
    transformers.logging.disable_progress_bar()
    folder, params = step.inputs["artifact"], step.job.params
    task, trusted, settings = params["task"], params["trust_remote_code"], settings_of(folder)
    mend_auto_tokenizer()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
    model = load_model(folder, task, trusted, dtype="auto")
    if task.endswith("generation"):
        start = decoder_start(settings) if settings.get("is_encoder_decoder") else []
        # The model's own sampling settings would apply on top of the request's.
        model.generation_config = transformers.GenerationConfig(decoder_start_token_id=next(iter(start), None))
        routes = Writer(
            params["name"], tokenizer, settings, params["context"], partial(_generate, model, start)
        ).routes()
    else:
        routes = Encoder(tokenizer, settings, params, partial(_encode, model)).routes()
    Server(params["name"], routes).serve_forever()
