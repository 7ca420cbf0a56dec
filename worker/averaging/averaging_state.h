#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include <absl/status/status.h>

#include "worker/state/training_state.h"

namespace muster {

// What one partition carries from round to round. Without a vector, it starts as a new partition
// does. The tensors are flat, and never change once their round is over.
struct LocalState {
  // The residual is what rounding has left out of the messages so far, and is on the host.
  enum Slot : uint8_t { kKept, kResidual, kFirstMoment, kSecondMoment, kSlots };

  bool empty() const { return std::ranges::none_of(vectors, &at::Tensor::defined); }

  std::array<at::Tensor, kSlots> vectors;
  // Adam's t, for the moments.
  int64_t updates = 0;
};

// By partition.
using LocalStates = std::map<int, LocalState>;

// What a worker holds of an averaging job, between two rounds.
struct AveragingState {
  // It shares the frozen tensors of `earlier`, unless that is null.
  AveragingState(const FlatLayout* flat, at::Device device, bool has_momentum,
                 const AveragingState* earlier);

  // Views of what all workers have, and of `partitions`.
  Snapshot View(const LocalStates& partitions) const;
  // Reads the outer momentum and the partitions' states from a checkpoint's folder.
  absl::Status LoadRounds(const std::string& folder);
  // Ends the round that is pending.
  void RollForward() { local = std::exchange(pending, std::nullopt).value_or(local); }

  const FlatLayout* layout;
  // The anchor, the model's buffers, the counters, and the moments that the warm-up left.
  TrainingState shared;
  // Undefined if the rule has none.
  at::Tensor momentum;
  // Of the partitions that this worker runs.
  LocalStates local;
  // What `local` becomes after the round that is being merged. If that fails here but ends on
  // another worker, this one takes the shared state from it and loses nothing.
  std::optional<LocalStates> pending;
};

}  // namespace muster
