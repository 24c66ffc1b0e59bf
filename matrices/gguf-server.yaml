# yaml-language-server: $schema=schema.json
# A 2B model for a server with 1 GiB of memory. If the Hub asks who you are, set HF_TOKEN. See docs/using.md.
#   modelfarm build matrices/gguf-server.yaml --memory 1G
#   modelfarm serve artifacts/gemma-ko-2b/gguf-Q8_0 --memory 1G --ui
models:
  - {source: beomi/gemma-ko-2b, ignore: ["*.bin", "*.gguf"]}
targets:
  - {format: gguf, precision: Q8_0}
