# docs/toolchains.md describes the keys. In `env`, {prefix} is the folder that the toolchain is installed in.
llamacpp-0.7.0:
  summary: Debian's llama.cpp 0.7.0 with its own converter
  proven: run
  runtimes: [docker]
  default_in: [docker]
  expects: {llama.cpp: 0.7.0, transformers: 5.12.1}
  env:
    LLAMA_CONVERTER: /usr/share/doc/llama.cpp-tools/scripts/convert_hf_to_gguf.py

llamacpp-b9222:
  summary: conda-forge's build 9222, with the converter of two weeks later
  proven: run
  runtimes: [docker, native]
  default_in: [native]
  lacks: [Q2_0]
  conda: llamacpp/locks/b9222
  # conda-forge ships no converter. This archive holds an unchanged checkout with the same ggml interface as 9222.
  source:
    requirement: llama-cpp-python==0.3.24
    sha256: f610476c5c737366859dad2315ed7948b1580202f5d139bd0b3437718d6d7092
    folder: vendor/llama.cpp
  python_lock: reference/locks/python
  native_setup:
    linux-64: {script: llamacpp/rebuild_cpu.sh, tools: llamacpp/locks/compilers}
  expects: {llama.cpp: 3c585b3}
  settings: [python]
  env: &own-converter
    LLAMA_CONVERTER: "{prefix}/src/convert_hf_to_gguf.py"
    PYTHONPATH: "{prefix}/src/gguf-py"

llamacpp-git: &git
  summary: any tag, commit or fork, compiled with CMake
  proven: rendered only
  runtimes: [docker]
  repository: https://github.com/ggml-org/llama.cpp
  ref: b11669
  settings: [repository, ref]
  env:
    <<: *own-converter
    LD_LIBRARY_PATH: "{prefix}/bin"

llamacpp-git-cuda:
  <<: *git
  summary: the same with the CUDA backend
  proven: rendered only
  cuda_image: nvidia/cuda:12.9.1-devel-ubuntu24.04
  settings: [repository, ref, cuda_image]

llamacpp-installed:
  summary: a built checkout, a Homebrew prefix or another installation that is already there
  proven: run
  runtimes: [native]
  python_lock: reference/locks/python
  settings: [path, python]
  # Under `path`: the first of each that exists, and the files whose contents enter keys.
  finds:
    PATH: [build/bin/llama-quantize, bin/llama-quantize]
    LLAMA_CONVERTER:
      - convert_hf_to_gguf.py
      - bin/convert_hf_to_gguf.py
      - src/convert_hf_to_gguf.py
      - share/doc/llama.cpp-tools/scripts/convert_hf_to_gguf.py
  fingerprint:
    - "{build/bin,bin}/llama-{quantize,imatrix,perplexity,server}"
    - "{build/bin,bin,lib,lib/*-gnu}/lib{ggml,llama}*"
    - "{.,bin,src,share/llama.cpp/*}/{conversion,gguf-py/gguf}/*.py"
  env:
    PYTHONPATH: "{prefix}/gguf-py:{prefix}/src/gguf-py"
