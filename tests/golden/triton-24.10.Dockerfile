ARG BASE=nvcr.io/nvidia/tritonserver:24.10-trtllm-python-py3

FROM ${BASE} AS download
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY trtllm/site.sh trtllm/fetch_scripts.py /recipe/
RUN . /recipe/site.sh \
 && python3 /recipe/fetch_scripts.py https://github.com 9958c21167e1a8e6bbddafc09b284904aaf22ab1 b0880169d0fb8cd0363049d91aa548e58a41be07 /out

FROM ${BASE}
COPY --from=download /out /app
