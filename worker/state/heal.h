#pragma once

#include <cstdint>
#include <vector>

#include <absl/functional/function_ref.h>

#include "worker/state/pieces.h"
#include "worker/state/training_state.h"

namespace muster {

// Who gets whose state at the start of a generation, in the ranks of a channel.
struct HealPlan {
  int donor = 0;
  std::vector<int> behind;
  // Unless these are empty, only the `joiners` get the tensors, and from all `senders` at once.
  // Each is its worker's first rank, and it is for the caller to copy from there to the others.
  std::vector<int> senders;
  std::vector<int> joiners;
  // The step that the donor must be at.
  int64_t step = 0;
  // Whether this rank has a state, though maybe an old one.
  bool has_state = false;
  // Whether this rank has the frozen tensors already, which it then leaves untouched.
  bool has_frozen = false;
  // False for all but one of the devices that share a state.
  bool writes_counters = true;
};

// Returns memory in which a rank receives the pieces that it has no use for.
at::Tensor AllocateScratch(const TrainingState& state, at::Device device);

// Copies the donor's state, without shards and partitions, to the ranks that are behind, and its
// counters and orders to all. After an error, only the frozen tensors of those ranks are sound.
// Calls `before_last` ahead of the last tensor.
absl::Status Heal(const Channel& channel, const HealPlan& plan, TrainingState& state,
                  const at::Tensor& scratch, absl::FunctionRef<void()> before_last);

}  // namespace muster
