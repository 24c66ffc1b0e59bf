ARG BASE=nvcr.io/nvidia/tritonserver:25.12-trtllm-python-py3

FROM ${BASE}
