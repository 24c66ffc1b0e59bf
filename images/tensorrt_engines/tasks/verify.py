"""Run engines at their smallest, usual and largest shapes, compare them with the original, and time them."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from harness.closeness import Arrays, Comparison, load_cases
from harness.sampling import SHAPE_NAMES, sampled
from harness.step import Step
from harness.verdict import Verdict

from .asking import ask
from .calls import NUMPY_TYPES, Calls


def _mapped(output: dict[str, Any]) -> Any:
    return np.memmap(output["file"], NUMPY_TYPES[output["type"]], "r", shape=tuple(output["shape"]))


def _outputs(results: list[dict[str, Any]]) -> Arrays:
    found = {}
    for name in results[-1]["outputs"]:
        parts = [_mapped(result["outputs"][name]) for result in results]
        found[name] = sampled(name, parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1))
    return found


def _note_times(verdict: Verdict, step: Step, engine: list[float]) -> None:
    pytorch = json.loads((step.inputs["times"] / "times.json").read_bytes())
    for metric, times in (("latency_ms", engine), ("pytorch_latency_ms", pytorch["milliseconds"])):
        for shape, time in zip(SHAPE_NAMES, times):
            verdict.metrics[metric if shape == "usual" else f"{metric}_{shape}"] = round(time, 3)
    verdict.notes.append(
        f"the engine was timed on {step.job.params['gpu']}, and PyTorch in {pytorch['dtype']} on {pytorch['device']}"
    )


def run(step: Step) -> None:
    folder, precision, verdict = step.inputs["engines"], step.job.params["precision"], Verdict()
    calls = Calls(folder, json.loads((folder / "engines.json").read_bytes())["engines"])
    cases, comparison = load_cases(step.inputs["cases"]), Comparison(verdict, precision)
    starts, compared = [], []
    for inputs, _ in cases:
        starts.append(len(calls.listed))
        compared.append(calls.add_case(inputs))
    step.progress(0.2, "running on the GPU")
    results = ask(step, "run", {"calls": calls.listed}, "If the GPU's memory ran out, give smaller `shapes`.")
    times = []
    for (inputs, expected), start, own in zip(cases, starts, compared):
        if "attention_mask" in inputs:
            inputs["attention_mask"] = sampled("attention_mask", inputs["attention_mask"])
        comparison.outputs(inputs, expected, _outputs([results[call] for call in own]))
        times.append(sum(result["milliseconds"] for result in results[start : own[-1] + 1]))
    _note_times(verdict, step, times)
    verdict.deliver(step.job, "Choose fp32." if precision == "fp16" else "Choose another toolchain.")
