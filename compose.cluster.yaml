# A scheduler, an S3 server and two workers on this host, and a builder that uses them. See docs/cluster.md.
x-node: &node
  image: ${MODELFARM_IMAGE:-modelfarm-cluster}
  pull_policy: never
  profiles: [cluster]
  networks: [farm]
  depends_on:
    certificates: {condition: service_completed_successfully}
  volumes:
    - .:/project:ro
    - farm:/farm
  environment: &settings
    MODELFARM_USER:
    MODELFARM_CERTIFICATES: /farm/certificates

x-store: &store
  MODELFARM_SHARED_STORE: s3://farm
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ALLOW_HTTP: "true"  # on a network that does not leave this host
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: farm
  AWS_SECRET_ACCESS_KEY: ${MODELFARM_S3_SECRET:?set it to a secret of your choice}

x-worker: &worker
  <<: *node
  volumes:
    - .:/project:ro
    - farm:/farm
    # Steps run as sibling containers. This socket is as good as root on the host.
    - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    - ${SSL_CERT_FILE:-/dev/null}:${SSL_CERT_FILE:-/unused}:ro
  environment:
    <<: [*settings, *store]
    SSL_CERT_FILE:
    MODELFARM_DEBIAN_MIRROR:
    MODELFARM_CONDA_MIRROR:
    PIP_INDEX_URL:

services:
  certificates:
    <<: *node
    build:
      context: .
      dockerfile: Dockerfile.cluster
      network: host
      args:
        DEBIAN_MIRROR: ${MODELFARM_DEBIAN_MIRROR:-}
        CONDA_MIRROR: ${MODELFARM_CONDA_MIRROR:-}
        PIP_INDEX_URL:
    depends_on: {}
    command: [certificates, /farm/certificates]

  s3:
    <<: *node
    # Only the S3 port asks for credentials, so the server's other parts stay on loopback.
    entrypoint: [weed, -logtostderr, server, -dir=/data, -ip=127.0.0.1, -s3, -s3.ip.bind=s3, -s3.port.iceberg=0,
                 -master.telemetry=false, -master.volumeSizeLimitMB=1024, -volume.max=0, -volume.preStopSeconds=0]
    environment: *store
    volumes:
      - s3:/data

  scheduler:
    <<: *node
    command: [scheduler, --listen, scheduler]

  worker-1:
    <<: *worker
    command: [worker, scheduler, --name, worker-1, --store, /farm/worker-1, --runtime, docker,
              --cpus, "${WORKER_CPUS:-1}", --memory, "${WORKER_MEMORY:-4G}"]

  worker-2:
    <<: *worker
    command: [worker, scheduler, --name, worker-2, --store, /farm/worker-2, --runtime, docker,
              --cpus, "${WORKER_CPUS:-1}", --memory, "${WORKER_MEMORY:-4G}"]

  # It needs no Docker socket, and is the only one that reaches the Hub.
  builder:
    <<: *node
    profiles: [build]
    depends_on: {}
    networks: [farm, default]
    command: [build, "${MATRIX:-matrices/demo.yaml}", --out, /artifacts, --cluster, scheduler, --wait-for-workers, "2"]
    environment:
      <<: [*settings, *store]
      HF_TOKEN:
      HF_TOKEN_PATH: /run/hub-token
      HF_ENDPOINT:
      SSL_CERT_FILE:
    volumes:
      - .:/project
      - farm:/farm
      - artifacts:/artifacts
      - ${SSL_CERT_FILE:-/dev/null}:${SSL_CERT_FILE:-/unused}:ro
      - ${HF_TOKEN_PATH:-/dev/null}:/run/hub-token:ro

networks:
  farm:
    internal: true

volumes:
  farm:
  s3:
  artifacts:
    name: ${MODELFARM_VOLUME:-modelfarm-artifacts}
