"""The comparisons between a GGUF file and the original model."""
