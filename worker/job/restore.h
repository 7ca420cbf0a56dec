#pragma once

#include <functional>
#include <optional>

#include <absl/status/statusor.h>

#include "common/formats/checkpoint_search.h"
#include "worker/state/training_state.h"
#include "worker/workload/workload.h"

namespace muster {

// Where a state starts from. Each function fills one tensor of that part of a snapshot, or leaves
// it as a new state has it. The files behind them stay open.
struct TensorSource {
  using Fill = std::function<absl::Status(const NamedTensor&)>;

  Fill model;
  Fill optimizer = [](const NamedTensor& /*tensor*/) { return absl::OkStatus(); };
  Fill rounds = optimizer;
  // Set if the state is a checkpoint's. Any worker can then read ranges of it, with ReadPieces.
  std::optional<FoundCheckpoint> checkpoint;
  // Tells one start from another. It is the checksum of the initial weights, or of the uid of the
  // job that is resumed, whose checkpoints all have the same frozen weights. It is unset for a
  // checkpoint of the job's own.
  std::optional<uint32_t> initial_crc32c;
};

// Fills a new `state` from the first of these that exists: the checkpoint, `model.initial_weights`,
// the exported model, the seed. Tells `notice` what it used. What a sharded state leaves out is
// checked, and can be had from the result.
absl::StatusOr<TensorSource> RestoreState(const Workload& workload,
                                          const std::optional<FoundCheckpoint>& found,
                                          TrainingState& state, Notice notice);

}  // namespace muster
