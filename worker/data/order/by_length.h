#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>

#include "worker/base/range.h"

namespace muster {

// Says how rows of unequal length are put into forward passes.
struct LengthRule {
  int64_t most_rows = 1;
  // With any padding. A longer row gets a pass of its own.
  int64_t most_tokens = 1;
  // What one more pass costs, in tokens.
  int64_t pass_cost = 0;
  // A pass has its rows end to end, and so no padding.
  bool end_to_end = false;
};

// Reorders a step's rows so that `shares` devices have nearly equal work and little padding.
// Returns each one's passes, as places in `rows`. The result follows from the arguments alone.
std::vector<std::vector<Range>> ArrangeByLength(const LengthRule& rule, std::span<int64_t> rows,
                                                absl::FunctionRef<int64_t(int64_t)> length_of,
                                                int shares);

}  // namespace muster
