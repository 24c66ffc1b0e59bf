"""One engine for each graph of an export."""

from __future__ import annotations

import json
import os
from pathlib import Path

from harness.step import Step

from .asking import ask

_REMEDY = "The log has TensorRT's own words. Try a later toolchain, another `opset`, or smaller `shapes`."


def _timing_cache() -> Path:
    """One for each GPU, whose lease keeps other builds out of it. The folder lasts only for a trusted step."""
    return Path(os.environ["NUMBA_CACHE_DIR"], f"{os.environ['CUDA_VISIBLE_DEVICES']}.timings")


def run(step: Step) -> None:
    job, engines = step.job, {}
    graphs = json.loads((step.inputs["profiles"] / "profiles.json").read_bytes())
    for index, (graph, profile) in enumerate(graphs.items()):
        name = f"{Path(graph).stem}.engine"
        step.progress(index / len(graphs), f"building {name}")
        places = {"graph": step.inputs["graph"] / graph, "engine": job.out / name, "timing_cache": _timing_cache()}
        request = {**job.params, **{key: str(path) for key, path in places.items()}, "shapes": profile["inputs"]}
        types = ask(step, "build", request, _REMEDY)
        inputs = {
            tensor: dict(zip(("type", "min", "opt", "max"), (kind, *profile["inputs"][tensor])))
            for tensor, kind in types.items()
        }
        engines[name] = {"inputs": inputs, "outputs": profile["outputs"]}
    described = {"tensorrt": step.versions["tensorrt"], "gpu": f"sm{job.params['architecture']}", "engines": engines}
    (job.out / "engines.json").write_text(json.dumps(described, indent=2) + "\n")
    job.result = {**described, "engines": list(engines)}
