"""List the model types that optimum exports, for each task."""

from __future__ import annotations

import optimum.exporters.onnx.model_configs  # noqa: F401  (importing registers them)
from optimum.exporters.tasks import TasksManager

from harness.step import Step
from reference.tasks.classes import AUTO_CLASSES


def run(step: Step) -> None:
    known = {name: backends.get("onnx", ()) for name, backends in TasksManager._SUPPORTED_MODEL_TYPE.items()}
    listed = {task: sorted(name for name in known if task in known[name]) for task in AUTO_CLASSES}
    step.job.result = {task: names for task, names in listed.items() if names}
