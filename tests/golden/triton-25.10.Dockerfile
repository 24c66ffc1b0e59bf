ARG BASE=nvcr.io/nvidia/tritonserver:25.10-trtllm-python-py3

FROM ${BASE}
