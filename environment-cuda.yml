# What --config=cuda adds to environment.yml. The versions that both name must agree.
channels: [conda-forge, nodefaults]
dependencies:
  - libtorch=2.10.0=cuda130*
  - libprotobuf=6.33.5
  - libabseil=20260107
  - mkl=2025.3
  - cuda-nvcc-tools=13.0
  - cuda-nvcc-dev_linux-64=13.0
  - cuda-nvvm-impl=13.0
  - cuda-cudart-dev=13.0
  - nccl=2.29
