#include "worker/model/archive/allowed_operators.h"

#include <set>

#include <ATen/core/dispatch/Dispatcher.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/base/status.h"
#include "worker/model/executor/number_operators.h"

namespace muster {
namespace {

constexpr std::string_view kAllowed =
#include "worker/model/archive/operators.inc"
    ;

bool IsAllowed(std::string_view name) {
  static const std::set<std::string_view> kNames =
      absl::StrSplit(kAllowed, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  return kNames.contains(name) || kNames.contains(absl::StripSuffix(name, "_"));
}

}  // namespace

absl::StatusOr<Node> NodeFor(const std::string& target) {
  const absl::Status refusal =
      Invalid("the operator ", absl::StripPrefix(target, "torch.ops."),
              " is not on Muster's list; write that part of the model with other operators");
  std::string_view name = target;
  if (!absl::ConsumePrefix(&name, "torch.ops.aten.")) {
    const bool known = absl::ConsumePrefix(&name, "_operator.") ||
                       absl::ConsumePrefix(&name, "torch.") || absl::ConsumePrefix(&name, "math.");
    if (!known || FindNumberOperator(name) == nullptr) return refusal;
    return Node{.op = std::string(name)};
  }

  const std::pair<std::string, std::string> parts = absl::StrSplit(name, absl::MaxSplits('.', 1));
  const auto& [op, overload] = parts;
  if (!IsAllowed(op)) return refusal;
  const auto handle = c10::Dispatcher::singleton().findSchema(
      {"aten::" + op, overload == "default" ? "" : overload});
  if (!handle) {
    return Invalid("this LibTorch has no operator aten.", name, "; export with PyTorch 2.10");
  }
  return Node{.op = op,
              .schema = &handle->schema(),
              .seeded = handle->hasTag(at::Tag::nondeterministic_seeded)};
}

}  // namespace muster
