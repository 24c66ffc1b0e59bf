transformers-5.12:
  summary: NumPy to write safetensors, and transformers 5.12.1 on torch 2.14.1 to load them
  proven: run
  runtimes: [docker, native]
  default_in: [docker, native]
  python_lock: reference/locks/python
  expects: {transformers: 5.12.1, torch: 2.14.1}
  settings: [python]
  env: {OMP_WAIT_POLICY: passive, OPENBLAS_THREAD_TIMEOUT: "4"}
