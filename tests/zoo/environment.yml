# The libraries whose architectures the zoo builds.
name: muster-zoo
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch=2.10.0=cpu_mkl*
  - torchvision
  - timm
  - transformers=5.17
  - safetensors=0.8
  - numpy=2.5
