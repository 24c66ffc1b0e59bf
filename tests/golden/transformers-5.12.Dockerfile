ARG BASE=debian:forky-slim

FROM ${BASE} AS download-torch
LABEL org.modelfarm.stage=temporary
COPY site /site
COPY debian/site.sh debian/fetch.sh debian/install.sh debian/locks/torch.*.lock /recipe/
RUN sh /recipe/fetch.sh torch --root

FROM scratch AS torch
COPY --from=download-torch /out /
RUN sh /debs/install.sh
