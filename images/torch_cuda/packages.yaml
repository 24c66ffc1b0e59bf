pypi:
  torch_cuda/locks/torch.txt:
    requirements: [torch==2.14.1]
    provided: [numpy]
