ARG BASE=nvcr.io/nvidia/tritonserver:24.09-trtllm-python-py3

FROM ${BASE} AS download
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY trtllm/site.sh trtllm/fetch_scripts.py /recipe/
RUN . /recipe/site.sh \
 && python3 /recipe/fetch_scripts.py https://github.com f80395e67a464e229b6595acd8f9305b344a5d54 201135e58aa525af7e523d091d4c9584229524bc /out

FROM ${BASE}
COPY --from=download /out /app
