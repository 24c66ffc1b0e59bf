pypi:
  trtllm/locks/modelopt.txt:
    requirements: [nvidia-modelopt==0.49.0, accelerate]
    provided: [numpy, torch, huggingface-hub, packaging, pydantic, pyyaml, regex, rich, safetensors, tqdm]
  # What TensorRT-LLM 0.8.0 requires, as it was then: its own list sets no upper bounds, and today's versions break it.
  trtllm/locks/triton-24.02.txt:
    python: "3.10"
    requirements:
      - accelerate==0.25.0
      - cuda-python==12.3.0
      - datasets==2.17.1
      - diffusers==0.15.0
      - evaluate==0.4.1
      - huggingface-hub==0.20.3
      - mpmath==1.3.0
      - numpy==1.26.4
      - onnx==1.15.0
      - optimum==1.17.1
      - pandas==2.2.1
      - polygraphy==0.49.9
      - protobuf==4.25.3
      - pyarrow==15.0.0
      - pynvml==11.5.0
      - python-dateutil==2.8.2
      - safetensors==0.4.2
      - sentencepiece==0.2.0
      - setuptools==69.1.1
      - torch==2.1.2
      - transformers==4.36.1
