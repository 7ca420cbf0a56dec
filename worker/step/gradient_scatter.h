#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "worker/device/comm_queue.h"
#include "worker/step/buffer_pool.h"
#include "worker/step/step_engine.h"
#include "worker/step/trailer.h"

namespace muster {

// Sums each layer's gradient over all devices into their shards, as soon as backward has it. All
// devices make the same calls in the same order.
class GradientScatter {
 public:
  // Without `keep`, a layer's gradient has memory only until it has been sent.
  GradientScatter(const DeviceContext* context, CommQueue* comm, bool keep);

  // They have memory from Enter on.
  const TensorsByName& gradients() const { return gradients_; }

  // Before the layer's backward pass.
  absl::Status Enter(int layer);
  // Once the gradients of the layer's own parameters are whole. With `add`, the shards have those
  // of an earlier pass.
  void Send(int layer, bool add, Trailer& trailer);
  // Gives the copies of this device's shard its summed gradient, after all Send calls.
  void SendToCopies();

 private:
  struct Sent {
    int layer;
    int64_t ticket;
  };

  absl::Status Scatter(int layer, bool add);

  const DeviceContext* context_;
  CommQueue* comm_;
  bool keep_;
  BufferPool pool_;
  std::vector<at::Tensor> layers_;
  // For each layer, the stretches that belong to no parameter.
  std::vector<std::vector<at::Tensor>> paddings_;
  // For each layer, those whose gradients its backward pass is the first to write.
  std::vector<std::vector<int>> first_written_;
  TensorsByName gradients_;
  std::deque<Sent> sent_;
  // For the posted calls alone.
  at::Tensor compressed_;
};

}  // namespace muster
