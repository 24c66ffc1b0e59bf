ARG BASE=nvcr.io/nvidia/tritonserver:24.07-trtllm-python-py3

FROM ${BASE} AS download
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY trtllm/site.sh trtllm/fetch_scripts.py /recipe/
RUN . /recipe/site.sh \
 && python3 /recipe/fetch_scripts.py https://github.com 6791733e64fe7edd9eda7e0d804d0d04d30fb057 05316d3313360012536ace46c781518f5afae75e /out

FROM ${BASE}
COPY --from=download /out /app
