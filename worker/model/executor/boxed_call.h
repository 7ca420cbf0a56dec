#pragma once

#include <functional>
#include <vector>

#include <ATen/core/ivalue.h>

namespace muster {

// Takes an operator's arguments off a stack, and leaves its results there.
using BoxedCall = std::function<void(std::vector<c10::IValue>&)>;

}  // namespace muster
