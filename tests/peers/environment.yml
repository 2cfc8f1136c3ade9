# What `./dev test-peers` compares dodiff with.
name: dodiff-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch=2.13.0=cpu*
  - torchvision=0.28.0=cpu*
  - onnx=1.22
  - onnxruntime=1.26.0=*cpu*
  - onnxscript
  - transformers
  - pytest
