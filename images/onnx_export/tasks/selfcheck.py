"""Accept an ONNX toolchain only if its torch exports a graph that its onnx reads."""

from __future__ import annotations

import onnx
import torch

from harness.step import Step, StepError

from .versions import record_versions


def run(step: Step) -> None:
    record_versions(step)
    traced = {} if torch.__version__.startswith("1.") else {"dynamo": False}
    torch.onnx.export(torch.nn.Linear(2, 2), torch.ones(1, 2), "linear.onnx", **traced)
    if not onnx.load("linear.onnx").graph.node:
        raise StepError("torch exports an empty graph.")
