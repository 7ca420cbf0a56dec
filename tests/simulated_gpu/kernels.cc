// The product's kernels as host code.
#include "worker/kernels/cuda_kernels.cu"
