"""List the model types that this transformers loads without a model's own code."""

from __future__ import annotations

from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

from harness.step import Step


def run(step: Step) -> None:
    step.job.result = {"model_types": sorted(CONFIG_MAPPING_NAMES)}
