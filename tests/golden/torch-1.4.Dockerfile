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
COPY onnx_export/locks/torch14.linux-64.lock /recipe/conda.lock
COPY onnx_export/locks/torch14.txt /recipe/packages.txt
RUN . /recipe/site.sh \
 && python3 -m provision conda conda.lock /opt/toolchain \
 && packages=$(/opt/toolchain/bin/python3 -c 'import site; print(site.getsitepackages()[0])') \
 && UV_NO_CACHE=1 python3 -m provision pypi packages.txt /opt/toolchain/bin/python3 "$packages"

FROM torch
COPY --from=provisioner /opt/toolchain /opt/toolchain
ENV PATH=/opt/toolchain/bin:/usr/sbin:/usr/bin
