ARG BASE=nvcr.io/nvidia/tritonserver:24.04-trtllm-python-py3

FROM ${BASE} AS download
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY trtllm/site.sh trtllm/fetch_scripts.py /recipe/
RUN . /recipe/site.sh \
 && python3 /recipe/fetch_scripts.py https://github.com 76464e9be06600f3979acad9c14857938a66ff9f 250d9c293d5edbc2a45c20775b3150b1eb68b364 /out

FROM ${BASE}
COPY --from=download /out /app
