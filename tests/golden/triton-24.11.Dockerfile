ARG BASE=nvcr.io/nvidia/tritonserver:24.11-trtllm-python-py3

FROM ${BASE} AS download
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY trtllm/site.sh trtllm/fetch_scripts.py /recipe/
RUN . /recipe/site.sh \
 && python3 /recipe/fetch_scripts.py https://github.com 8534b1cfd341399e046f60ef63a7d6beb549070b 8f91cff22e7cc1feeb61f6edb58cd3bc91333fde /out

FROM ${BASE}
COPY --from=download /out /app
