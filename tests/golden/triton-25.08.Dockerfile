ARG BASE=nvcr.io/nvidia/tritonserver:25.08-trtllm-python-py3

FROM ${BASE}
