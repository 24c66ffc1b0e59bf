ARG BASE=nvcr.io/nvidia/tritonserver:26.07-trtllm-python-py3

FROM ${BASE}
