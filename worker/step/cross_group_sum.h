#pragma once

#include <span>
#include <vector>

#include <absl/status/status.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/comm/collective.h"
#include "worker/state/shard_layout.h"

namespace muster {

// Sums a vector of which each group has a whole set of shards, so that every group ends with the
// same bits. A device exchanges only its own ranges, with the devices of other groups that have
// them. The groups may differ in size. Each range is cut into a part for each group, which adds
// that part up and sends it back, so a device's traffic does not grow with the number of groups.
class CrossGroupSum {
 public:
  // `groups` has the ranks of each in `all`, and `layout` is that of this device's group.
  CrossGroupSum(Collective* all, std::span<const Range> groups, const ShardLayout& layout);

  // All devices call these with the same `range` of the flat layout, and their shard's `values`.
  // The values travel as `type`, and are on the device that the collective takes.
  absl::Status Sum(const at::Tensor& values, Range range, at::ScalarType type);
  // On the host. The devices' remainders together gain what the sum has lost to rounding.
  absl::Status SumRounded(const at::Tensor& values, Range range, v1::NumberFormat format,
                          const at::Tensor& remainder);

  int64_t bytes_sent() const { return bytes_sent_; }

 private:
  // A range of the flat layout that lies in one shard of each group.
  struct Stretch {
    Range flat;
    // Where it starts in this device's shard.
    int64_t place;
    // The rank that has it in each group.
    std::vector<int> holders;
  };
  class Codec;

  absl::Status Run(Range range, const Codec& codec);

  Collective& all_;
  std::vector<Stretch> stretches_;
  int64_t bytes_sent_ = 0;
};

}  // namespace muster
