conda:
  reference/locks/python: [python 3.13.*, pytorch-cpu ==2.14.1, numba]
pypi:
  reference/locks/python.txt:
    requirements: [transformers==5.12.1, gguf, protobuf, sentencepiece, tiktoken]
    provided: [numpy]  # conda's torch and Numba were built against its own
  reference/locks/peft.txt:
    requirements: [peft==0.22.0]
    provided: [huggingface-hub, numpy, packaging, pyyaml, safetensors, torch, tqdm, transformers]
