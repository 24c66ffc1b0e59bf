# `docker compose up` builds MATRIX and exports to the volume modelfarm-artifacts. See docs/runtimes.md.
# `docker compose up server` serves ARTIFACT from that volume. See docs/using.md.
services:
  builder:
    build: &image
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
      - &engine ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - ${SSL_CERT_FILE:-/dev/null}:${SSL_CERT_FILE:-/unused}:ro
      - ${HF_TOKEN_PATH:-/dev/null}:/run/hub-token:ro
      - .:/project
      - farm:/farm
      - artifacts:/artifacts

  server:
    profiles: [serve]
    build: *image
    command:
      - serve
      - /artifacts/${ARTIFACT:-SmolLM2-135M-Instruct/gguf-Q4_K_M}
      - --host=${SERVE_HOST:-127.0.0.1}
      - --port=${SERVE_PORT:-8080}
      - --api-key-file=/run/api-key
    # Not a published port, which would pass by the host's firewall.
    network_mode: host
    environment:
      - MODELFARM_USER
    volumes:
      - *engine
      # A file, since `docker inspect` shows the environment.
      - ${API_KEY_FILE:-/dev/null}:/run/api-key:ro
      - .:/project:ro
      - farm:/farm
      - artifacts:/artifacts

volumes:
  farm:
  artifacts:
    name: ${MODELFARM_VOLUME:-modelfarm-artifacts}
