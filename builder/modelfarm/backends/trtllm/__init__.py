"""TensorRT-LLM: engines in a Triton model repository or, from 1.3 on, quantized Hugging Face checkpoints."""

from .target import TrtllmTarget

__all__ = ["TrtllmTarget"]
