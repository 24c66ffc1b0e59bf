optimum-0.1:
  summary: optimum-onnx 0.1.0 on transformers 4.57.6, with onnxruntime 1.32.0
  proven: run
  runtimes: [docker, native]
  default_in: [docker, native]
  python_lock: reference/locks/python
  pypi: onnx_export/locks/optimum.txt
  expects: {optimum-onnx: 0.1.0, transformers: 4.57.6, onnxruntime: 1.32.0}
  settings: [python]
  env: {OMP_WAIT_POLICY: passive, OPENBLAS_THREAD_TIMEOUT: "4"}
  exporter: optimum
  opsets: [14, 20]
  opset: 18

torch-1.4:
  summary: the exporter of TensorRT 7's day, torch 1.4.0 and transformers 3.0.2 on Python 3.7
  proven: run
  runtimes: [docker, native]
  python_lock: onnx_export/locks/torch14
  x86_only: true
  expects: {python: "3.7", torch: 1.4.0, transformers: 3.0.2, onnx: 1.7.0}
  # Its libraries ask for an executable stack, which glibc 2.41 no longer grants unasked.
  env: {GLIBC_TUNABLES: glibc.rtld.execstack=2}
  exporter: torch14
  opsets: [10, 11]
  opset: 11
  model_types: [albert, bert, camembert, distilbert, electra, roberta, xlm-roberta]
