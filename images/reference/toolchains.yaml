reference: &reference
  summary: transformers 5.12.1 on torch 2.14.1, which runs the original models
  proven: run
  runtimes: [docker, native]
  default_in: [docker, native]
  python_lock: reference/locks/python
  expects: {transformers: 5.12.1, torch: 2.14.1}
  # torch and OpenBLAS each keep a pool of threads, and one would spin while the other works.
  env: {OMP_WAIT_POLICY: passive, OPENBLAS_THREAD_TIMEOUT: "4"}

reference-peft:
  <<: *reference
  summary: the same with peft 0.22.0, which runs and merges adapters
  default_in: []
  pypi: reference/locks/peft.txt
  expects: {transformers: 5.12.1, torch: 2.14.1, peft: 0.22.0}
