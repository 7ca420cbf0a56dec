#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "worker/device/comm_queue.h"
#include "worker/step/buffer_pool.h"
#include "worker/step/cross_group_sum.h"
#include "worker/step/step_engine.h"
#include "worker/step/trailer.h"

namespace muster {

// Sums each layer's gradient over all devices into their shards, as soon as backward has it. All
// devices make the same calls in the same order.
class GradientScatter {
 public:
  // Without `keep`, a layer's gradient has memory only until it has been sent. `comm` is for the
  // device's own group, and `across` for all groups, or null if there is only one.
  GradientScatter(const DeviceContext* context, CommQueue* comm, CommQueue* across, bool keep);

  // A layer's gradients have memory from its Enter on.
  const TensorsByName& gradients() const { return gradients_; }

  // Call this before the layer's backward pass.
  absl::Status Enter(int layer);
  // Starts summing the gradients of the layer's own parameters, which must be whole. With `add`,
  // the sums are added to those of an earlier pass. Those of the `last` go on to the other groups.
  absl::Status Send(int layer, bool add, bool last, Trailer& trailer);
  // Comes after all Send calls, and posts what is left: the last layer's sum over the groups, or
  // else the gradient for the copy of this device's shard.
  absl::Status Finish();

 private:
  struct Sent {
    int layer;
    int64_t ticket;
  };

  absl::Status Scatter(int layer, bool add);
  absl::Status SumAcrossGroups();

  const DeviceContext* context_;
  CommQueue* comm_;
  CommQueue* across_;
  std::optional<CrossGroupSum> cross_sum_;
  // The layer whose sum in the group is under way, and is yet to cross.
  std::optional<Sent> to_cross_;
  bool keep_;
  BufferPool pool_;
  std::vector<at::Tensor> layers_;
  // For each layer, the stretches that belong to no parameter.
  std::vector<std::vector<at::Tensor>> paddings_;
  // For each layer, those whose gradients its backward pass is the first to write.
  std::vector<std::vector<int>> first_written_;
  TensorsByName gradients_;
  std::deque<Sent> sent_;
  // Only the calls that are posted to `comm_` use this.
  at::Tensor compressed_;
};

}  // namespace muster
