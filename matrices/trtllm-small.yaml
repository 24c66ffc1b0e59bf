# trtllm.yaml with a small model.
models:
  - HuggingFaceTB/SmolLM2-135M-Instruct
targets:
  - format: trtllm
    toolchain: [triton-24.04, triton-26.04]
    precision: [fp32, fp16, int8]
    prompt: "#write a quick sort algorithm"
