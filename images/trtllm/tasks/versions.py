from __future__ import annotations

from harness.step import Step
from harness.versions import record_packages


def record_versions(step: Step) -> None:
    """From package metadata: importing TensorRT-LLM needs a GPU's driver."""
    record_packages(step, "tensorrt_llm", "tensorrt", "nvidia-modelopt", "nvidia-ammo", "torch", "transformers")
