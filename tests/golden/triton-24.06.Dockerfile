ARG BASE=nvcr.io/nvidia/tritonserver:24.06-trtllm-python-py3

FROM ${BASE} AS download
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY trtllm/site.sh trtllm/fetch_scripts.py /recipe/
RUN . /recipe/site.sh \
 && python3 /recipe/fetch_scripts.py https://github.com b92bdd79b6c50fb67203b6064e73662163012fe3 9bd15f1937f52658fb116f30d58fea786ce5d03b /out

FROM ${BASE}
COPY --from=download /out /app
