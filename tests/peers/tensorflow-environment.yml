name: dodiff-tensorflow
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  # The build of 2.19.1 cannot freeze a graph.
  - tensorflow=2.18=cpu*
  - pytest
  - pip
  - pip:
      - tf2onnx==1.17.0
      # A later one would replace libraries that TensorFlow needs.
      - onnx==1.17.0
