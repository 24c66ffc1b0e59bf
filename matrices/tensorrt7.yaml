# yaml-language-server: $schema=schema.json
# BERT through torch 1.4 and ONNX into TensorRT 7.0, and its speed beside PyTorch's.
# The engines need a GPU from Pascal to Turing, Docker, and --accept-nvidia-licence. Without a GPU the export still runs.
models: [google-bert/bert-base-uncased]

# For the classic image, download NVIDIA's archive, fill this in, and name `classic` as the toolchain below.
# toolchains:
#   classic:
#     extends: tensorrt-7.0
#     archive: ~/Downloads/TensorRT-7.0.0.11.Ubuntu-18.04.x86_64-gnu.cuda-10.0.cudnn7.6.tar.gz
#     archive_sha256: what sha256sum prints for it

targets:
  - {format: onnx, toolchain: torch-1.4, precision: fp32}
  - {format: tensorrt, toolchain: tensorrt-7.0-ngc, precision: [fp32, fp16]}
