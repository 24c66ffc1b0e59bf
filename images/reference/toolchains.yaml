reference:
  summary: transformers 5.12.1 on torch 2.14.1, which runs the original models
  default: true
  proven: run
  expects: {transformers: 5.12.1, torch: 2.14.1}
