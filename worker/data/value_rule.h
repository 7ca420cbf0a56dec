#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>

#include <absl/status/status.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/data/model_needs.h"

namespace muster {

// The values that a field may hold. By default, any finite float32.
struct ValueRule {
  double least = std::numeric_limits<float>::lowest();
  double most = std::numeric_limits<float>::max();
  bool whole = false;
  // kIgnoredLabel is allowed too.
  bool ignorable = false;
  // Says what is wrong with a finite float32 that the rule refuses.
  std::function<absl::Status(double value)> refusal;

  // The index of the first value that is refused, or the size. `integral` vouches for `whole`.
  size_t FirstRefused(std::span<const double> values, bool integral) const;
  // The error leaves the place to the caller.
  absl::Status Check(double value) const;
};

ValueRule InputRule(const InputNeed& need, bool is_table);
// Returns the rule for the labels of an exported model's cross-entropy.
ValueRule ClassRule(int64_t classes, bool is_table);
// Returns the rule for a built-in model's labels, and for those of the other losses.
ValueRule LabelRule(v1::Loss loss, int64_t classes, bool is_table);

}  // namespace muster
