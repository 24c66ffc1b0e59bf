ARG BASE=nvcr.io/nvidia/tritonserver:25.02-trtllm-python-py3

FROM ${BASE}
