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
