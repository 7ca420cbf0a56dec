// Python's operators on numbers, with which an exported graph computes its sizes.
#pragma once

#include <span>
#include <string_view>

#include <ATen/core/ivalue.h>

namespace muster {

// Throws if the operands do not suit it, or a whole result needs more than 64 bits.
using NumberOperator = c10::IValue (*)(std::span<const c10::IValue> operands);

// Null for an unknown name. "choose" is Python's `b if a else c`, for values of any type.
NumberOperator FindNumberOperator(std::string_view name);

}  // namespace muster
