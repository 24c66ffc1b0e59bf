# What Dockerfile.cluster adds to the builder. `make test-cluster` installs the S3 server from the same lock.
conda:
  cluster/locks/seaweedfs: [seaweedfs]
pypi:
  cluster/locks/builder.txt:
    requirements: [cryptography, distributed, obstore]
    provided: [click, fsspec, jinja2, packaging, psutil, pyyaml, urllib3]
