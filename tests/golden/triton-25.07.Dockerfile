ARG BASE=nvcr.io/nvidia/tritonserver:25.07-trtllm-python-py3

FROM ${BASE}
