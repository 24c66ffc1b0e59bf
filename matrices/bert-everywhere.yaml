# yaml-language-server: $schema=schema.json
# One download and one reference for seven artifacts. It needs no GPU; the engines need --accept-nvidia-licence.
models: [google-bert/bert-base-uncased]
targets:
  - {format: safetensors, precision: fp16}
  - {format: onnx, precision: [fp32, fp16, int8]}
  - {format: onnx, toolchain: torch-1.4, precision: fp32}
  - {format: tensorrt, precision: fp16, gpu: [sm86, sm89]}
