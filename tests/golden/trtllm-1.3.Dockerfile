ARG BASE=debian:forky-slim

FROM ${BASE} AS download-torch
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY debian/site.sh debian/fetch.sh debian/install.sh debian/locks/torch.*.lock /recipe/
RUN sh /recipe/fetch.sh torch --root

FROM scratch AS torch
COPY --from=download-torch /out /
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
COPY trtllm/locks/modelopt.txt /recipe/packages.txt
RUN . /recipe/site.sh && UV_NO_CACHE=1 python3 -m provision pypi packages.txt 3.14 /opt/toolchain

FROM torch
COPY --from=provisioner /opt/toolchain /opt/toolchain
RUN echo 'import sys; sys.path.insert(1, "/opt/toolchain")' >/usr/lib/python3/dist-packages/toolchain.pth \
 && { python3 -m compileall -qq -j0 /opt/toolchain || true; }
