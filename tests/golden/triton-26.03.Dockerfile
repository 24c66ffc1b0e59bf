ARG BASE=nvcr.io/nvidia/tritonserver:26.03-trtllm-python-py3

FROM ${BASE}
