ARG BASE=nvcr.io/nvidia/tritonserver:24.12-trtllm-python-py3

FROM ${BASE} AS download
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY trtllm/site.sh trtllm/fetch_scripts.py /recipe/
RUN . /recipe/site.sh \
 && python3 /recipe/fetch_scripts.py https://github.com ad209ced188cbae19c7041d968dd4e6d3800ece2 42a7b0922fc9e095f173eab9a7efa0bcdceadd0d /out

FROM ${BASE}
COPY --from=download /out /app
