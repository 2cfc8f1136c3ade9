# What `./dev test-peers` and `./dev bench --peers` compare dodiff with.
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
  - scikit-learn
  - scipy
  - transformers
  - pytest
  - pip
  - pip:
      - onnxscript>=0.6  # conda-forge's is too old for this PyTorch
      - peft
      - skl2onnx
      - jax==0.9.0
      - openvino
