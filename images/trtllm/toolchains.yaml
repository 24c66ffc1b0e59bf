# Oldest first, so that a refusal can name the nearest. releases.yaml has what each TensorRT-LLM accepts, and
# sources.md says where all of it was read. Until 24.12 the image has no scripts: `scripts` is the release's commit of
# NVIDIA's Triton backend, with the commit of TensorRT-LLM that it pins.

triton-24.02:
  <<: &volta
    proven: rendered only
    runtimes: [docker]
    x86_only: true
    licence: the NVIDIA Deep Learning Container License
    settings: [base, repository]
    repository: https://github.com
    architectures: [[70, 90]]
    driver: 535
  summary: Triton 24.02 with TensorRT-LLM 0.8.0, whose wheel is added
  base: nvcr.io/nvidia/tritonserver:24.02-trtllm-python-py3
  expects: {tensorrt_llm: 0.8.0}
  wheel_lock: trtllm/locks/triton-24.02.txt
  scripts:
    backend: 41fe3a6a9daa12c64403e084298c6169b07d489d
    library: 5955b8afbad2ddcc3156202b16c567e94c52248f

triton-24.04:
  <<: *volta
  summary: Triton 24.04 with TensorRT-LLM 0.9.0
  base: nvcr.io/nvidia/tritonserver:24.04-trtllm-python-py3
  expects: {tensorrt_llm: 0.9.0}
  scripts:
    backend: 76464e9be06600f3979acad9c14857938a66ff9f
    library: 250d9c293d5edbc2a45c20775b3150b1eb68b364

triton-24.06:
  <<: *volta
  summary: Triton 24.06 with TensorRT-LLM 0.10.0
  base: nvcr.io/nvidia/tritonserver:24.06-trtllm-python-py3
  expects: {tensorrt_llm: 0.10.0}
  scripts:
    backend: b92bdd79b6c50fb67203b6064e73662163012fe3
    library: 9bd15f1937f52658fb116f30d58fea786ce5d03b

triton-24.07:
  <<: *volta
  summary: Triton 24.07 with TensorRT-LLM 0.11.0
  base: nvcr.io/nvidia/tritonserver:24.07-trtllm-python-py3
  expects: {tensorrt_llm: 0.11.0}
  scripts:
    backend: 6791733e64fe7edd9eda7e0d804d0d04d30fb057
    library: 05316d3313360012536ace46c781518f5afae75e

triton-24.08:
  <<: *volta
  summary: Triton 24.08 with TensorRT-LLM 0.12.0
  base: nvcr.io/nvidia/tritonserver:24.08-trtllm-python-py3
  expects: {tensorrt_llm: 0.12.0}
  scripts:
    backend: 9a78477873574098c32467f0fd8a9d3b4c243d9b
    library: 28fb9aacaa5a05494635194a9cbb264da9a744bd

triton-24.09:
  <<: *volta
  summary: Triton 24.09 with TensorRT-LLM 0.13.0
  base: nvcr.io/nvidia/tritonserver:24.09-trtllm-python-py3
  expects: {tensorrt_llm: 0.13.0}
  scripts:
    backend: f80395e67a464e229b6595acd8f9305b344a5d54
    library: 201135e58aa525af7e523d091d4c9584229524bc

triton-24.10:
  <<: *volta
  summary: Triton 24.10 with TensorRT-LLM 0.14.0
  base: nvcr.io/nvidia/tritonserver:24.10-trtllm-python-py3
  expects: {tensorrt_llm: 0.14.0}
  scripts:
    backend: 9958c21167e1a8e6bbddafc09b284904aaf22ab1
    library: b0880169d0fb8cd0363049d91aa548e58a41be07

triton-24.11:
  <<: &ampere
    <<: *volta
    architectures: [[80, 90]]
  summary: Triton 24.11 with TensorRT-LLM 0.15.0
  base: nvcr.io/nvidia/tritonserver:24.11-trtllm-python-py3
  expects: {tensorrt_llm: 0.15.0}
  scripts:
    backend: 8534b1cfd341399e046f60ef63a7d6beb549070b
    library: 8f91cff22e7cc1feeb61f6edb58cd3bc91333fde

triton-24.12:
  <<: *ampere
  summary: Triton 24.12 with TensorRT-LLM 0.16.0
  base: nvcr.io/nvidia/tritonserver:24.12-trtllm-python-py3
  expects: {tensorrt_llm: 0.16.0}
  scripts:
    backend: ad209ced188cbae19c7041d968dd4e6d3800ece2
    library: 42a7b0922fc9e095f173eab9a7efa0bcdceadd0d

triton-25.01:
  <<: &blackwell
    <<: *ampere
    architectures: [[80, 90], 100, 120]
    settings: [base]
  summary: Triton 25.01 with TensorRT-LLM 0.17.0
  base: nvcr.io/nvidia/tritonserver:25.01-trtllm-python-py3
  expects: {tensorrt_llm: 0.17.0}

triton-25.02:
  <<: *blackwell
  summary: Triton 25.02 with TensorRT-LLM 0.17.0.post1
  base: nvcr.io/nvidia/tritonserver:25.02-trtllm-python-py3
  expects: {tensorrt_llm: 0.17.0.post1}

triton-25.03:
  <<: *blackwell
  summary: Triton 25.03 with TensorRT-LLM 0.18.0
  base: nvcr.io/nvidia/tritonserver:25.03-trtllm-python-py3
  expects: {tensorrt_llm: 0.18.0}

triton-25.04:
  <<: *blackwell
  summary: Triton 25.04 with TensorRT-LLM 0.18.2
  base: nvcr.io/nvidia/tritonserver:25.04-trtllm-python-py3
  expects: {tensorrt_llm: 0.18.2}

triton-25.05:
  <<: *blackwell
  summary: Triton 25.05 with TensorRT-LLM 0.19.0
  base: nvcr.io/nvidia/tritonserver:25.05-trtllm-python-py3
  expects: {tensorrt_llm: 0.19.0}

triton-25.06:
  <<: *blackwell
  summary: Triton 25.06 with TensorRT-LLM 0.20.0
  base: nvcr.io/nvidia/tritonserver:25.06-trtllm-python-py3
  expects: {tensorrt_llm: 0.20.0}

triton-25.07:
  <<: *blackwell
  summary: Triton 25.07 with TensorRT-LLM 0.20.0
  base: nvcr.io/nvidia/tritonserver:25.07-trtllm-python-py3
  expects: {tensorrt_llm: 0.20.0}

triton-25.08:
  <<: *blackwell
  summary: Triton 25.08 with TensorRT-LLM 0.21.0
  base: nvcr.io/nvidia/tritonserver:25.08-trtllm-python-py3
  expects: {tensorrt_llm: 0.21.0}

triton-25.09:
  <<: *blackwell
  summary: Triton 25.09 with TensorRT-LLM 1.0.0
  base: nvcr.io/nvidia/tritonserver:25.09-trtllm-python-py3
  expects: {tensorrt_llm: 1.0.0}

triton-25.10:
  <<: *blackwell
  summary: Triton 25.10 with TensorRT-LLM 1.0.0
  base: nvcr.io/nvidia/tritonserver:25.10-trtllm-python-py3
  expects: {tensorrt_llm: 1.0.0}

triton-25.12:
  <<: &cuda13
    <<: *blackwell
    architectures: [[80, 121]]
    driver: 580
  summary: Triton 25.12 with TensorRT-LLM 1.1.0
  base: nvcr.io/nvidia/tritonserver:25.12-trtllm-python-py3
  expects: {tensorrt_llm: 1.1.0}

triton-26.01:
  <<: *cuda13
  summary: Triton 26.01 with TensorRT-LLM 1.1.0
  base: nvcr.io/nvidia/tritonserver:26.01-trtllm-python-py3
  expects: {tensorrt_llm: 1.1.0}

triton-26.02:
  <<: *cuda13
  summary: Triton 26.02 with TensorRT-LLM 1.1.0
  base: nvcr.io/nvidia/tritonserver:26.02-trtllm-python-py3
  expects: {tensorrt_llm: 1.1.0}

triton-26.03:
  <<: *cuda13
  summary: Triton 26.03 with TensorRT-LLM 1.2.0
  base: nvcr.io/nvidia/tritonserver:26.03-trtllm-python-py3
  expects: {tensorrt_llm: 1.2.0}

triton-26.04:
  <<: *cuda13
  summary: Triton 26.04 with TensorRT-LLM 1.2.1
  base: nvcr.io/nvidia/tritonserver:26.04-trtllm-python-py3
  expects: {tensorrt_llm: 1.2.1}

triton-26.05:
  <<: *cuda13
  summary: Triton 26.05 with TensorRT-LLM 1.2.1
  base: nvcr.io/nvidia/tritonserver:26.05-trtllm-python-py3
  expects: {tensorrt_llm: 1.2.1}

triton-26.06:
  <<: *cuda13
  summary: Triton 26.06 with TensorRT-LLM 1.2.1
  base: nvcr.io/nvidia/tritonserver:26.06-trtllm-python-py3
  expects: {tensorrt_llm: 1.2.1}

triton-26.07:
  <<: *cuda13
  summary: Triton 26.07 with TensorRT-LLM 1.2.1
  base: nvcr.io/nvidia/tritonserver:26.07-trtllm-python-py3
  expects: {tensorrt_llm: 1.2.1}
  default_in: [docker]

# These make quantized Hugging Face checkpoints for trtllm-serve, in place of engines.
trtllm-1.3:
  <<: &checkpoints
    serving_image: nvcr.io/nvidia/tensorrt-llm/release:1.3.0
    architectures: [[80, 121]]
    env: {WITHOUT_ENGINES: "1"}
  summary: ModelOpt 0.49.0 on the CPU, for TensorRT-LLM 1.3's trtllm-serve
  proven: run
  runtimes: [docker, native]
  python_lock: reference/locks/python
  pypi: trtllm/locks/modelopt.txt
  expects: {nvidia-modelopt: 0.49.0}
  env: {WITHOUT_ENGINES: "1", OMP_WAIT_POLICY: passive, OPENBLAS_THREAD_TIMEOUT: "4"}

trtllm-1.3-cuda:
  <<: [*checkpoints, *cuda13]
  summary: TensorRT-LLM 1.3's own image, which quantizes and verifies on the GPU
  base: nvcr.io/nvidia/tensorrt-llm/release:1.3.0
  expects: {tensorrt_llm: 1.3.0}
