# What each Debian lock is solved from (scripts/refresh_locks.py). A lock leaves out what its parent holds.
torch:
  packages: [libopenblas0-pthread, python3-protobuf, python3-sentencepiece, python3-tiktoken, python3-torch,
             python3-transformers]
llamacpp:
  parent: torch
  packages: [llama.cpp-tools, llama.cpp-tools-extra, python3-gguf, python3-numba]
compilers:
  parent: llamacpp
  packages: [cmake, g++, ninja-build]
builder:
  packages: [ca-certificates, python3-docker, python3-huggingface-hub, python3-jinja2, python3-psutil,
             python3-pydantic, python3-rich, python3-yaml]
