# What each lock is solved from (scripts/refresh_locks.py). On a platform that has no lock, the native runtime solves
# these specs once and keeps the result.
conda:
  reference/locks/python: [python 3.13.*, pytorch-cpu ==2.14.1, numba]
  llamacpp/locks/b9222: [llama.cpp ==9222]
  llamacpp/locks/compilers: [gxx, sysroot_linux-64 2.28.*, cmake, ninja]
pypi:
  reference/locks/python.txt: [transformers==5.12.1, gguf, protobuf, sentencepiece, tiktoken]
  provision/requirements.txt: [py-rattler, uv]
