# yaml-language-server: $schema=schema.json
# A 14B chat model with its own code and sharded pytorch_model-*.bin files, for a laptop. See docs/using.md.
#   modelfarm build matrices/gguf-laptop.yaml
#   modelfarm run artifacts/Orion-14B-Chat/gguf-Q4_K_M --top-k 10 --top-p 0.9 --frequency-penalty 0.5
models:
  - {source: OrionStarAI/Orion-14B-Chat, trust_remote_code: true}  # read its .py files first
targets:
  - {format: gguf, precision: Q4_K_M}
