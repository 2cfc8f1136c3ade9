name: dodiff
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Libraries
  - libprotobuf=7.35.1
  - libabseil
  - onednn=3.13.4=omp*
  - libonnx=1.22
  - openblas=0.3.34=pthreads*  # for the LAPACK in its static library
  - fmt=12
  - libhwy=1.4
  - xbyak
  - flatbuffers
  - libzip
  - xxhash
  - dlpack=1
  - nlohmann_json
  - cli11
  - openmpi=5
  - catch2=3
  - onnx=1.22  # for the data of its backend test suite
  - onnxruntime-cpp=*=*cpu*  # which one test and one benchmark load beside dodiff
  # Development
  - gxx=15
  - cmake
  - ninja
  - ccache
  - patchelf=0.19  # for the installed tree
  - pkg-config
  - doxygen=1.13
  - clang-tools=22
  - clang-22  # for clang-tidy's headers, the sanitizers and libFuzzer
  - llvm-openmp  # its OpenMP
  - _openmp_mutex=*=*_gnu  # which must not replace that of g++
  - ruff
  - mypy
  - shellcheck
