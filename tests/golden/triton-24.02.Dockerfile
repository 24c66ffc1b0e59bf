ARG BASE=nvcr.io/nvidia/tritonserver:24.02-trtllm-python-py3

FROM ${BASE} AS download
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY trtllm/site.sh trtllm/fetch_scripts.py /recipe/
RUN . /recipe/site.sh \
 && python3 /recipe/fetch_scripts.py https://github.com 41fe3a6a9daa12c64403e084298c6169b07d489d 5955b8afbad2ddcc3156202b16c567e94c52248f /out
COPY trtllm/locks/triton-24.02.txt /recipe/packages.txt
# TensorRT-LLM's own requirements name the index that has its wheel.
RUN . /recipe/site.sh \
 && python3 -m venv --without-pip /opt/toolchain \
 && install="python3 -m pip --python /opt/toolchain/bin/python3 install --no-cache-dir" \
 && $install --require-hashes --no-deps -r /recipe/packages.txt \
 && $install -r /out/requirements.txt "mpi4py<4" tensorrt_llm==0.8.0

FROM ${BASE}
COPY --from=download /out /app
COPY --from=download /opt/toolchain /opt/toolchain
ENV PATH=/opt/toolchain/bin:$PATH
