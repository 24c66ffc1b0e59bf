# The builder that compose.yaml runs. Toolchain images are rendered from the templates in images/.
ARG BASE=debian:forky-slim

FROM ${BASE} AS download
ARG DEBIAN_MIRROR
COPY images/site /site
COPY images/debian/*.sh images/debian/locks/builder.*.lock /recipe/
RUN sh /recipe/fetch.sh builder --root

FROM scratch
COPY --from=download /out /
RUN sh /debs/install.sh
COPY builder/modelfarm /opt/modelfarm
COPY images /opt/modelfarm/images
ENV PYTHONPATH=/opt MODELFARM_HOME=/farm HOME=/farm
WORKDIR /project
ENTRYPOINT ["python3", "-P", "-m", "modelfarm.cli.as_owner"]
