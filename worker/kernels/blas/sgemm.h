#pragma once

namespace muster::kernels {

// Makes LibTorch's float32 matrix products go through Multiply wherever that beats its own BLAS.
// LibTorch takes them from whichever library defines the routine sgemm_, and a program's own
// definition comes first, so this call is what links it. Call it once, before any product.
void OverrideSgemm();

}  // namespace muster::kernels
