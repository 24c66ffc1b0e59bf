conda:
  # Ubuntu 18.04 has glibc 2.27: check that a refreshed lock asks for no later one.
  tensorrt_engines/locks/python37: [python 3.7.*]
pypi:
  tensorrt_engines/locks/rtx.txt:
    # The packages that wrap these two are source archives, and hold nothing but an import.
    requirements: [tensorrt-rtx-cu13-bindings==1.7.1.116, tensorrt-rtx-cu13-libs==1.7.1.116]
  tensorrt_engines/locks/harness.txt:
    python: "3.7"
    requirements: ["numpy==1.21.6; python_version == '3.7'"]
  tensorrt_engines/locks/classic.txt:
    python: "3.7"
    requirements:
      - tensorflow-gpu==1.14.0; python_version == '3.7'  # for uff and graphsurgeon
      - numpy==1.18.5; python_version == '3.7'
      - torch==1.4.0; python_version == '3.7'
      - torchvision==0.5.0; python_version == '3.7'  # 0.4.0 would replace torch with 1.2.0
      - transformers==3.0.2; python_version == '3.7'
      - sacremoses==0.0.49; python_version == '3.7'  # later ones for Python 3.7 have no wheel
      - onnx==1.7.0; python_version == '3.7'
      - protobuf<3.21; python_version == '3.7'  # onnx 1.7 cannot load its own generated code with a later one
