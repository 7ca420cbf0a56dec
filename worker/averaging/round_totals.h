#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/state/training_state.h"

namespace muster {

// The doubles that are summed over devices and workers in each round, before the differences: what
// the partitions did, the flags, and the model's buffers.
class RoundTotals {
 public:
  enum Total : uint8_t {
    kStop,
    kSave,
    kLoss,
    kCount,
    kExamples,
    kTokens,
    kNonFinite,
    // Over the partitions that have sent a difference. The last two are weighted by the first two.
    kShare,
    kSenders,
    kSteps,
    kWork,
    kBufferShare,
    kTotals,
  };
  enum OfPartition : uint8_t { kTaken, kSkipped, kSkippedInARow, kPerPartition };

  RoundTotals(const Graph* graph, int partitions);

  double& operator[](Total total) { return values_[total]; }
  double& of(int partition, OfPartition what) {
    return values_[kTotals + partition * kPerPartition + what];
  }
  std::span<double> values() { return values_; }
  void Add(const RoundTotals& other);

  // Floating buffers become the weighted mean. The others, such as counters, follow the one
  // partition that `leads`.
  void AddBuffers(const TensorsByName& trained, const TensorsByName& shared, double share,
                  bool leads);
  void ApplyBuffers(const TensorsByName& shared);

 private:
  // Calls `visit` with each buffer's name, its weighted values, and how often each has changed.
  template <typename Visit>
  void ForEachBuffer(Visit visit);

  const Graph* graph_;
  int64_t first_buffer_;
  std::vector<double> values_;
};

}  // namespace muster
