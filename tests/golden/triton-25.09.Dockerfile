ARG BASE=nvcr.io/nvidia/tritonserver:25.09-trtllm-python-py3

FROM ${BASE}
