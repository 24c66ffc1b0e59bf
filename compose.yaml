# `docker compose up` builds MATRIX and exports to the volume modelfarm-artifacts. See docs/runtimes.md.
services:
  builder:
    build:
      context: .
      network: host
      args:
        DEBIAN_MIRROR: ${MODELFARM_DEBIAN_MIRROR:-}
    command: [build, "${MATRIX:-matrices/demo.yaml}", --out, /artifacts, --runtime, docker]
    # A mirror or the Hub is often reachable only from the host's own network.
    network_mode: host
    environment:
      - HF_TOKEN
      - HF_TOKEN_PATH=/run/hub-token
      - HF_ENDPOINT
      - MODELFARM_USER
      - HTTP_PROXY
      - HTTPS_PROXY
      - NO_PROXY
      - SSL_CERT_FILE
      - MODELFARM_DEBIAN_MIRROR
      - MODELFARM_CONDA_MIRROR
      - PIP_INDEX_URL
    volumes:
      # Steps run as sibling containers. This socket is as good as root on the host.
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - ${SSL_CERT_FILE:-/dev/null}:${SSL_CERT_FILE:-/unused}:ro
      - ${HF_TOKEN_PATH:-/dev/null}:/run/hub-token:ro
      - .:/project
      - farm:/farm
      - artifacts:/artifacts

volumes:
  farm:
  artifacts:
    name: ${MODELFARM_VOLUME:-modelfarm-artifacts}
