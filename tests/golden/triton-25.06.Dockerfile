ARG BASE=nvcr.io/nvidia/tritonserver:25.06-trtllm-python-py3

FROM ${BASE}
