ARG BASE=nvcr.io/nvidia/tritonserver:24.08-trtllm-python-py3

FROM ${BASE} AS download
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY trtllm/site.sh trtllm/fetch_scripts.py /recipe/
RUN . /recipe/site.sh \
 && python3 /recipe/fetch_scripts.py https://github.com 9a78477873574098c32467f0fd8a9d3b4c243d9b 28fb9aacaa5a05494635194a9cbb264da9a744bd /out

FROM ${BASE}
COPY --from=download /out /app
