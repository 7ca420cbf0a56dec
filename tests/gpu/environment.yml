# What make_bundle.sh needs besides the toolchain.
channels: [conda-forge, nodefaults]
dependencies:
  - patchelf=0.17
  - xz=5.8
  - python=3.12
  - pip
