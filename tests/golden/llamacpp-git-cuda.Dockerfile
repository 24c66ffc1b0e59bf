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

FROM ${BASE} AS download-source
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY debian/site.sh  /recipe/
RUN . /recipe/site.sh \
 && apt-get install -qq --no-install-recommends ca-certificates git \
 && git init -q /src \
 && git -C /src fetch --depth 1 -- https://github.com/ggml-org/llama.cpp b11669 \
 && git -C /src checkout -q FETCH_HEAD \
 && git -C /src rev-parse HEAD >/src/COMMIT \
 && rm -r /src/.git

FROM nvidia/cuda:12.9.1-devel-ubuntu24.04 AS compile
LABEL org.modelfarm.stage=temporary
COPY site /site
RUN if [ -f /site/apt.conf ]; then cp /site/apt.conf /etc/apt/apt.conf.d/92site; fi \
 && apt-get update -qq && apt-get install -qq --no-install-recommends cmake ninja-build
COPY --from=download-source /src /src
COPY llamacpp/compile.sh /recipe/
RUN sh /recipe/compile.sh --cuda

FROM llamacpp
COPY --from=compile /opt/toolchain /opt/toolchain
ENV PATH=/opt/toolchain/bin:/usr/sbin:/usr/bin
