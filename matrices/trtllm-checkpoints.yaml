# Quantized Hugging Face checkpoints for TensorRT-LLM 1.3's trtllm-serve. They are made and checked without a GPU.
models:
  - HuggingFaceTB/SmolLM2-135M-Instruct
targets:
  - {format: trtllm, toolchain: trtllm-1.3, precision: [fp8, int4-awq]}
