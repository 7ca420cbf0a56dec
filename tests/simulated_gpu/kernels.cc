// The product's kernels as host code.
#include "worker/kernels/cuda/cuda_kernels.cu"
