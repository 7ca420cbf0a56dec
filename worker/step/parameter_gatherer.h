#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/device/comm_queue.h"
#include "worker/step/buffer_pool.h"
#include "worker/step/gather_plan.h"
#include "worker/step/step_engine.h"

namespace muster {

// Brings whole layers of parameters together from their shards, one layer ahead of their use. All
// devices make the same calls in the same order.
class ParameterGatherer {
 public:
  // With `keep`, a layer stays until the next update.
  ParameterGatherer(const DeviceContext* context, CommQueue* comm, bool keep);

  // All of the model's tensors. The trained ones have values only between Enter and Leave.
  const TensorsByName& tensors() const { return tensors_; }

  // `step` is for the fault hook.
  absl::Status Enter(std::span<const GatherPlan> plans, size_t plan, int64_t step);
  void Leave(const GatherPlan& plan);
  void OnUpdate();

 private:
  void Fetch(int layer);

  const DeviceContext* context_;
  CommQueue* comm_;
  bool keep_;
  BufferPool pool_;
  std::vector<at::Tensor> layers_;
  // For each layer, the ticket of its gather; 0 if it is neither here nor on its way.
  std::vector<int64_t> tickets_;
  TensorsByName tensors_;
};

}  // namespace muster
