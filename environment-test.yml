# The real peers that some tests run against. `./bazelw test` installs them on first use.
channels: [conda-forge, nodefaults]
dependencies:
  - seaweedfs=4.18
  - etcd=3.4
  - kubernetes-server=1.34
  - kubernetes-client=1.34
  - prometheus=2.34
  - python=3.12
  - tensorboard=2.20
  - setuptools<81 # TensorBoard imports pkg_resources.
