ARG BASE=nvcr.io/nvidia/tritonserver:26.02-trtllm-python-py3

FROM ${BASE}
