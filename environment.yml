# The pinned toolchain. ./bazelw installs it on first use.
name: muster
channels: [conda-forge, nodefaults]
dependencies:
  # Build
  - bazel=7.7.1
  - gxx_linux-64=14
  - lld=20
  - pkg-config=0.29
  # Libraries
  - libtorch=2.10.0=cpu_mkl*
  - mkl=2025.3
  - libgrpc=1.78.1
  - libprotobuf=6.33.5
  - libabseil=20260107
  - libarrow=24.0.0
  - libparquet=24.0.0
  - libhwy=1.4.0
  - libsqlite=3.54
  - yaml-cpp=0.8.0
  - zlib=1.3
  - nlohmann_json=3.12.0
  - cli11=2.7
  - indicators=2.3
  - prometheus-cpp=1.3.0
  - cpp-httplib=0.43
  # Tests and benchmarks
  - gtest=1.17.0
  - gmock=1.17.0
  - benchmark=1.9
  - python=3.12
  - pytorch=2.10.0=cpu_mkl*
  - numpy=2.5
  - pyarrow-core=24.0.0
  - safetensors=0.8
  - scikit-learn=1.9
  - pytest=9.1
  - psutil=7.2
  - grpcurl=1.9
  - transformers=5.17
  - peft=0.18
  - pip=26
  - setuptools
