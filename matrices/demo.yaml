# yaml-language-server: $schema=schema.json
models:
  - HuggingFaceTB/SmolLM2-135M-Instruct
targets:
  - {format: gguf, precision: [Q8_0, Q4_K_M]}
