torch-cuda:
  summary: the reference toolchain with torch's CUDA 13 build, which times the original on a GPU
  proven: rendered only
  runtimes: [docker, native]
  x86_only: true
  licence: the CUDA Toolkit End User License Agreement
  python_lock: reference/locks/python
  pypi: torch_cuda/locks/torch.txt
  expects: {transformers: 5.12.1, torch: 2.14.1, cuda: "13."}
  architectures: [[75, 121]]
  driver: 580
