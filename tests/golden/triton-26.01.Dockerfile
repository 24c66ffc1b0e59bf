ARG BASE=nvcr.io/nvidia/tritonserver:26.01-trtllm-python-py3

FROM ${BASE}
