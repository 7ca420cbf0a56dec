#pragma once

#include <c10/core/ScalarType.h>

namespace muster {

// Whether the CPU multiplies matrices of this type much more slowly than those of float32.
bool CpuLacksProductsOf(at::ScalarType type);

}  // namespace muster
