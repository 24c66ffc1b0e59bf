ARG BASE=nvcr.io/nvidia/tritonserver:25.01-trtllm-python-py3

FROM ${BASE}
