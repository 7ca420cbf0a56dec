#include "worker/data/value_rule.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "common/base/status.h"
#include "worker/data/labels.h"
#include "worker/data/scaling.h"

namespace muster {
namespace {

// `reason` follows the value in the message.
ValueRule WholeNumbers(double least, double most, std::string reason) {
  return {.least = least,
          .most = most,
          .whole = true,
          .refusal = [reason = std::move(reason)](double value) {
            return Invalid(LabelText(value), reason);
          }};
}

}  // namespace

size_t ValueRule::FirstRefused(std::span<const double> values, bool integral) const {
  const double ignored = ignorable ? static_cast<double>(kIgnoredLabel) : least;
  // Without branches, so that it becomes vector code: nearly all values are good.
  double outside = 0;
#pragma omp simd reduction(+ : outside)
  for (size_t i = 0; i < values.size(); ++i) {  // NOLINT(modernize-loop-convert)
    const double value = values[i] == ignored ? least : values[i];
    outside += (value >= least ? 0.0 : 1.0) + (value <= most ? 0.0 : 1.0);
  }
  if (outside == 0 && (integral || !whole)) return values.size();
  const auto allows = [&](double value) {
    return value == ignored ||
           (value >= least && value <= most && (!whole || value == std::floor(value)));
  };
  return std::ranges::find_if_not(values, allows) - values.begin();
}

absl::Status ValueRule::Check(double value) const {
  if (!FitsFloat(value)) return Invalid(value, " is not a finite float32; replace it");
  return FirstRefused({&value, 1}, /*integral=*/false) == 1 ? absl::OkStatus() : refusal(value);
}

ValueRule InputRule(const InputNeed& need, bool is_table) {
  if (need.kind == InputKind::kFloating) return {};
  if (need.kind == InputKind::kBoolean) {
    return WholeNumbers(
        0, 1, absl::StrCat(" is neither 0 nor 1, and ", need.name, " is boolean; correct it"));
  }
  if (need.entries != 0) {
    const int64_t count = need.classes == 0 ? need.entries : std::min(need.entries, need.classes);
    return WholeNumbers(
        0, static_cast<double>(count - 1),
        absl::StrCat(" is not among the whole numbers 0 to ", count - 1, " for which the model's ",
                     need.name,
                     " has an embedding; correct it, or export a model with more entries"));
  }
  if (need.classes != 0) return ClassRule(need.classes, is_table);
  return WholeNumbers(
      -0x1p63, std::nextafter(0x1p63, 0),
      absl::StrCat(" is not an int64, which the model's ", need.name,
                   " takes; correct it, or export the model with a floating input"));
}

ValueRule ClassRule(int64_t classes, bool is_table) {
  ValueRule rule = WholeNumbers(
      0, static_cast<double>(classes - 1),
      absl::StrCat(" is not one of the model's ", classes, " classes, 0 to ", classes - 1,
                   "; correct it, or export a model with more outputs; ", HowToRenumber(is_table)));
  rule.ignorable = true;
  return rule;
}

ValueRule LabelRule(v1::Loss loss, int64_t classes, bool is_table) {
  if (loss == v1::MSE) return {};
  const bool is_class = loss == v1::CROSS_ENTROPY;
  return {.least = 0,
          .most = is_class ? static_cast<double>(classes - 1) : 1,
          .whole = is_class,
          .refusal = [=](double label) { return CheckLabel(label, loss, classes, is_table); }};
}

}  // namespace muster
