ARG BASE=nvcr.io/nvidia/tritonserver:25.03-trtllm-python-py3

FROM ${BASE}
