"""Export a model in float32 through optimum."""

from __future__ import annotations

import random
import warnings
from pathlib import Path

from harness.imports import uncollected
from harness.step import Step, StepError

with uncollected():
    import numpy as np
    import torch
    from optimum.exporters.onnx import onnx_export_from_model
    from optimum.exporters.tasks import TasksManager

    from reference.tasks.cases import image_size
    from reference.tasks.loading import load_model, require_finite_weights

    from .versions import record_versions

_OTHER_FORMAT = "Choose another format for this model."


def run(step: Step) -> None:
    record_versions(step)
    torch.set_num_threads(step.threads)
    warnings.simplefilter("ignore", torch.jit.TracerWarning)  # verification finds what tracing got wrong
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    source, task = step.inputs["source"], step.job.params["task"]
    step.progress(0.1, "loading")
    try:
        model = load_model(source, task, trusted=False, dtype="float32", attention=None)
        known = TasksManager.get_supported_tasks_for_model_type(
            model.config.model_type, "onnx", library_name="transformers"
        )
    except (KeyError, ValueError) as error:
        raise StepError(f"optimum cannot export it: {str(error)[:200]}\n{_OTHER_FORMAT}") from error
    if task not in known:
        raise StepError(f"optimum exports {model.config.model_type} only for {', '.join(known)}.\n{_OTHER_FORMAT}")
    require_finite_weights(model)
    if getattr(model.config, "attn_logit_softcapping", None):  # the fused attention leaves Gemma 2's cap out
        model.set_attn_implementation("eager")
    shapes = {}
    if model.main_input_name == "pixel_values":
        # Tracing fixes the size to which position embeddings are interpolated.
        shapes["height"], shapes["width"] = image_size(model.config, source)
    step.progress(0.3, "tracing")
    onnx_export_from_model(
        model,
        "exported",
        opset=step.job.params["opset"],
        task=f"{task}-with-past" if task.endswith("generation") and f"{task}-with-past" in known else task,
        do_validation=False,
        no_post_process=True,  # it would merge decoders with an If, which TensorRT and the narrowing cannot follow
        **shapes,
    )
    # The configs that it saves have lost what transformers 4 does not know. The source's own are exported.
    for path in Path("exported").glob("*.onnx*"):
        path.rename(step.job.out / path.name)
    step.job.result = {"task": task, "opset": step.job.params["opset"], "notes": _notes(model.config)}


def _notes(config: object) -> list[str]:
    scaling = getattr(config, "rope_scaling", None) or {}
    if (kind := scaling.get("rope_type", scaling.get("type"))) in ("dynamic", "longrope"):
        return [f"its {kind} rotary scaling holds only within the context that the exported config.json gives"]
    return []
