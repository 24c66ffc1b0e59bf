ARG BASE=nvcr.io/nvidia/tensorrt-llm/release:1.3.0

FROM ${BASE}
