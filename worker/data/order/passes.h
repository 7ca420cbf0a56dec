#pragma once

#include <cstdint>
#include <vector>

#include "worker/base/range.h"

namespace muster {

// Says how a step's batch is cut into forward passes.
struct PassRule {
  // Rows in one forward pass. Fewer than `least` that are left over join the pass before them.
  int64_t least = 1;
  int64_t most = 1;
  // The batch is cut before it is shared out, so its passes are the same on any number of devices.
  // Otherwise the devices get nearly equal shares, and each cuts its own.
  bool fixed = false;
};

// The places in a batch of `rows` that one of `devices` computes, in order; may be none. No device
// has more passes than the first.
std::vector<Range> PassesOf(const PassRule& rule, int64_t rows, int rank, int devices);

struct Pass {
  Range rows;
  // The places of the virtual device that it belongs to.
  Range share;
};

// Like PassesOf, but the batch is cut as for `virtual_devices` and each device takes whole shares.
std::vector<Pass> PassesOfShares(const PassRule& rule, int64_t rows, int rank, int devices,
                                 int virtual_devices);

}  // namespace muster
