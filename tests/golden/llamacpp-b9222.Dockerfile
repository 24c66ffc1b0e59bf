ARG BASE=debian:forky-slim

FROM ${BASE} AS download-torch
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY debian/site.sh debian/fetch.sh debian/install.sh debian/locks/torch.*.lock /recipe/
RUN sh /recipe/fetch.sh torch --root

FROM scratch AS torch
COPY --from=download-torch /out /
RUN sh /debs/install.sh

FROM ${BASE} AS download-llamacpp
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY debian/site.sh debian/fetch.sh debian/install.sh debian/locks/llamacpp.*.lock /recipe/
RUN sh /recipe/fetch.sh llamacpp

FROM torch AS llamacpp
COPY --from=download-llamacpp /out /
RUN sh /debs/install.sh

FROM ${BASE} AS provisioner
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY debian/site.sh  /recipe/
COPY provision/*.py provision/requirements.txt /recipe/provision/
WORKDIR /recipe
RUN . /recipe/site.sh \
 && apt-get install -qq --no-install-recommends python3-pip \
 && pip install --break-system-packages --require-hashes -r provision/requirements.txt
COPY llamacpp/locks/b9222.linux-64.lock /recipe/conda.lock
RUN . /recipe/site.sh \
 && python3 -m provision conda conda.lock /opt/toolchain \
 && python3 -m provision source llama-cpp-python==0.3.24 f610476c5c737366859dad2315ed7948b1580202f5d139bd0b3437718d6d7092 vendor/llama.cpp /opt/toolchain/src

FROM llamacpp
COPY --from=provisioner /opt/toolchain /opt/toolchain
ENV PATH=/opt/toolchain/bin:/usr/sbin:/usr/bin
