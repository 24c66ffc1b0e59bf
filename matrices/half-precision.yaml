# A named revision in float16, with its special tokens, on a host with little memory:
#   modelfarm build matrices/half-precision.yaml --memory 1G
models:
  - source: kakaobrain/kogpt
    revision: KoGPT6B-ryan1.5b-float16
    special_tokens: {bos: "[BOS]", eos: "[EOS]", unk: "[UNK]", pad: "[PAD]", mask: "[MASK]"}
targets:
  - {format: safetensors, precision: fp16}
