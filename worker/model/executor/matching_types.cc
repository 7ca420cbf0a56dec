#include <algorithm>
#include <array>
#include <utility>

#include <absl/strings/strip.h>

#include "worker/model/executor/boxed_call.h"

namespace muster {
namespace {

// Each takes the type of its first argument, and refuses floating operands of another.
constexpr auto kStrict = std::to_array<std::string_view>(
    {"index_add", "index_copy", "index_put", "index_reduce", "scatter", "scatter_add",
     "scatter_reduce", "masked_scatter", "lerp", "heaviside", "linalg_cross", "cross", "dot",
     "vdot", "mv", "addmv", "inner", "isclose"});

// Autocast sees to their other forms.
constexpr auto kStrictInPlace = std::to_array<std::string_view>({"addmm_", "addbmm_", "baddbmm_"});

bool IsFloating(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() && value.toTensor().is_floating_point();
}

}  // namespace

BoxedCall WithMatchingTypes(const Node& node, BoxedCall call) {
  if (std::ranges::count(kStrict, absl::StripSuffix(node.op, "_")) == 0 &&
      std::ranges::count(kStrictInPlace, node.op) == 0) {
    return call;
  }
  return [call = std::move(call)](auto& stack) {
    if (IsFloating(stack.front())) {
      const at::ScalarType type = stack.front().toTensor().scalar_type();
      for (c10::IValue& operand : stack) {
        if (IsFloating(operand)) operand = operand.toTensor().to(type);
      }
    }
    call(stack);
  };
}

}  // namespace muster
