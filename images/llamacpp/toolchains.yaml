# `expects` is what the self-check must read inside the image. `settings` are the keys that a matrix may override.
llamacpp-0.7.0:
  summary: Debian's llama.cpp 0.7.0 with its own converter
  default: true
  proven: run
  expects: {llama.cpp: 0.7.0, transformers: 5.12.1}
  env:
    LLAMA_CONVERTER: &debian-converter /usr/share/doc/llama.cpp-tools/scripts/convert_hf_to_gguf.py
    GGML_LIBRARY: libggml-base.so.0

llamacpp-b9222:
  summary: conda-forge's build 9222, with Debian's 0.7.0 converter (x86-64 only)
  proven: run
  conda_lock: llamacpp/locks/b9222.linux-64.lock
  lacks: [Q2_0]
  expects: {llama.cpp: 3c585b3}
  env:
    LLAMA_CONVERTER: *debian-converter
    GGML_LIBRARY: /opt/llama.cpp/lib/libggml-base.so.0

llamacpp-git: &git
  summary: any tag, commit or fork, compiled with CMake
  proven: rendered only
  repository: https://github.com/ggml-org/llama.cpp
  ref: b11669
  settings: [repository, ref]
  env:
    LLAMA_CONVERTER: /opt/llama.cpp/convert_hf_to_gguf.py
    GGML_LIBRARY: /opt/llama.cpp/bin/libggml-base.so
    LD_LIBRARY_PATH: /opt/llama.cpp/bin
    PYTHONPATH: /opt/llama.cpp/gguf-py

llamacpp-git-cuda:
  <<: *git
  summary: the same with the CUDA backend
  proven: rendered only
  cuda_image: nvidia/cuda:12.9.1-devel-ubuntu24.04
  settings: [repository, ref, cuda_image]
