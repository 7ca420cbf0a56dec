#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace muster {

// Returns how many of the first `draws` go to each weight. No count falls as `draws` rises, a
// weight of 0 gets none, and each count is at most log2(weights), rounded up, from its exact share.
// Checkpoints rely on the result, so the formula must not change.
//
// Each of several `partitions` rounds at other draws than the rest, so that even one draw from
// each of them follows the weights. No weight may be negative, and one must be positive.
std::vector<int64_t> Apportion(int64_t draws, std::span<const double> weights, int partition = 0,
                               int partitions = 1);

}  // namespace muster
