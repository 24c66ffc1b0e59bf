ARG BASE=nvcr.io/nvidia/tritonserver:26.06-trtllm-python-py3

FROM ${BASE}
