# Engines in three precisions, each in a Triton model repository. The table gives their sizes, and each manifest the
# answer to the prompt. It needs an NVIDIA GPU with 40 GB for fp32, or 24 GB without it: --only '*int8*' --only '*fp16*'.
models:
  - deepseek-ai/deepseek-coder-6.7b-base
targets:
  - format: trtllm
    toolchain: [triton-24.04, triton-26.04]
    precision: [fp32, fp16, int8]
    prompt: "#write a quick sort algorithm"
