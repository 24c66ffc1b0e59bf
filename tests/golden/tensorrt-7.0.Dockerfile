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
COPY tensorrt_engines/locks/classic.txt /recipe/packages.txt
RUN . /recipe/site.sh \
 && python3 -m provision conda conda.lock /opt/toolchain \
 && UV_NO_CACHE=1 python3 -m provision pypi packages.txt /opt/toolchain/bin/python3 /opt/toolchain/lib/python3.7/site-packages
COPY tensorrt_engines/archive/* /archive/
ARG ARCHIVE_SHA256
RUN echo "$ARCHIVE_SHA256  /archive/archive.tar.gz" | sha256sum --check \
 && tar -xzf /archive/archive.tar.gz -C /archive --strip-components 1 --exclude '*.a' \
 && cp -a /archive/lib/. /opt/toolchain/tensorrt \
 && /opt/toolchain/bin/python3 -m ensurepip \
 && /opt/toolchain/bin/python3 -m pip install --no-index --no-deps \
    /archive/python/tensorrt-*-cp37-*.whl /archive/uff/uff-*.whl /archive/graphsurgeon/graphsurgeon-*.whl

FROM nvcr.io/nvidia/cuda:10.0-cudnn7-devel-ubuntu18.04
COPY --from=provisioner /opt/toolchain /opt/toolchain
ENV PATH=/opt/toolchain/bin:$PATH
ENV LD_LIBRARY_PATH=/opt/toolchain/tensorrt${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
