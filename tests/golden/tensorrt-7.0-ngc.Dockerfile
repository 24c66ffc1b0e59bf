ARG BASE=debian:forky-slim

FROM ${BASE} AS provisioner
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY debian/site.sh  /recipe/
COPY provision/*.py provision/requirements.txt /recipe/provision/
WORKDIR /recipe
RUN . /recipe/site.sh \
 && apt-get install -qq --no-install-recommends python3-pip \
 && pip install --break-system-packages --require-hashes -r provision/requirements.txt
COPY tensorrt_engines/locks/python37.linux-64.lock /recipe/conda.lock
COPY tensorrt_engines/locks/harness.txt /recipe/packages.txt
RUN . /recipe/site.sh \
 && python3 -m provision conda conda.lock /opt/toolchain \
 && UV_NO_CACHE=1 python3 -m provision pypi packages.txt /opt/toolchain/bin/python3 /opt/toolchain/lib/python3.7/site-packages

FROM nvcr.io/nvidia/tensorrt:20.03-py3
COPY --from=provisioner /opt/toolchain /opt/toolchain
ENV PATH=/opt/toolchain/bin:$PATH
