conda:
  onnx_export/locks/torch14: [python 3.7.*]
pypi:
  onnx_export/locks/optimum.txt:
    requirements: [optimum-onnx==0.1.0, onnxruntime, onnx-ir]
    provided: [numpy, torch]
  onnx_export/locks/torch14.txt:
    python: "3.7"
    requirements:
      - torch==1.4.0; python_version == '3.7'
      - transformers==3.0.2; python_version == '3.7'
      - onnx==1.7.0; python_version == '3.7'
      - protobuf<3.21; python_version == '3.7'  # onnx 1.7 cannot load its own generated code with a later one
      - sacremoses==0.0.49; python_version == '3.7'  # the last for this Python that has a wheel
