# docs/toolchains.md and docs/tensorrt.md describe the keys.
tensorrt-7.0:
  summary: Ubuntu 18.04, CUDA 10.0, cuDNN 7 and Python 3.7, with your own copy of NVIDIA's archive
  proven: rendered only
  runtimes: [docker]
  x86_only: true
  licence: the TensorRT Software License Agreement and the NVIDIA Deep Learning Container License
  base: nvcr.io/nvidia/cuda:10.0-cudnn7-devel-ubuntu18.04
  archive_name: TensorRT-7.0.0.11.Ubuntu-18.04.x86_64-gnu.cuda-10.0.cudnn7.6.tar.gz
  packages: tensorrt_engines/locks/classic.txt
  settings: [base, archive, archive_sha256]
  expects: {tensorrt: 7.0.0.11, uff: 0.6.5, graphsurgeon: 0.4.1}
  architectures: [[30, 75]]
  driver: 410
  opset: 11
  exports_with: torch-1.4
  lacks_operators: &lacking [CumSum, Einsum, GatherElements, GatherND, If, IsNaN, Mod, NonZero, OneHot, Reciprocal, ScatterND]

tensorrt-7.0-ngc:
  <<: &ngc
    proven: rendered only
    runtimes: [docker]
    x86_only: true
    licence: the TensorRT Software License Agreement and the NVIDIA Deep Learning Container License
    packages: tensorrt_engines/locks/harness.txt
    settings: [base]
    env: {TENSORRT_PYTHON: /usr/bin/python3}  # the one that the image's bindings were compiled for
  summary: TensorRT 7.0 on NVIDIA's 20.03 image, which needs no archive
  base: nvcr.io/nvidia/tensorrt:20.03-py3
  expects: {tensorrt: 7.0.0.11}
  architectures: [[60, 75]]
  driver: 440
  opset: 11
  exports_with: torch-1.4
  lacks_operators: *lacking

tensorrt-8.6:
  <<: *ngc
  summary: TensorRT 8.6 on NVIDIA's 23.12 image
  base: nvcr.io/nvidia/tensorrt:23.12-py3
  expects: {tensorrt: 8.6.1}
  architectures: [[60, 90]]
  driver: 525
  opset: 17

tensorrt-10.11:
  <<: *ngc
  summary: TensorRT 10.11 on NVIDIA's 25.06 image
  base: nvcr.io/nvidia/tensorrt:25.06-py3
  expects: {tensorrt: 10.11.0.33}
  architectures: [[75, 100], 120]
  driver: 535
  opset: 20
  strongly_typed: true

tensorrt-11.1:
  <<: *ngc
  summary: TensorRT 11.1 on NVIDIA's 26.07 image
  base: nvcr.io/nvidia/tensorrt:26.07-py3
  expects: {tensorrt: 11.1.0.106}
  architectures: [[75, 121]]
  driver: 580
  opset: 24
  strongly_typed: true

tensorrt-rtx-1.7:
  summary: TensorRT-RTX 1.7, which builds engines for a named GPU without one
  proven: run
  runtimes: [docker, native]
  default_in: [docker, native]
  x86_only: true
  licence: the TensorRT Software License Agreement
  python_lock: reference/locks/python
  pypi: tensorrt_engines/locks/rtx.txt
  env: {TENSORRT_MODULE: tensorrt_rtx_bindings}
  expects: {tensorrt: 1.7.1.116}
  architectures: [75, 80, 86, 89, 120, 121]
  driver: 580
  opset: 20
  strongly_typed: true
  no_fp32_products_on: [75]
  builds_without_gpu: true
