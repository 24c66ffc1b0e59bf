ARG BASE=nvcr.io/nvidia/tritonserver:26.05-trtllm-python-py3

FROM ${BASE}
