ARG BASE=nvcr.io/nvidia/tritonserver:26.04-trtllm-python-py3

FROM ${BASE}
