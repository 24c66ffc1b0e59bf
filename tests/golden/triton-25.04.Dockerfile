ARG BASE=nvcr.io/nvidia/tritonserver:25.04-trtllm-python-py3

FROM ${BASE}
