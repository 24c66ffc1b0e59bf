ARG BASE=nvcr.io/nvidia/tritonserver:25.05-trtllm-python-py3

FROM ${BASE}
