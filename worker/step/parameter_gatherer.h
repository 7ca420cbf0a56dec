#pragma once

#include <span>
#include <vector>

#include "worker/device/comm_queue.h"
#include "worker/step/buffer_pool.h"
#include "worker/step/device_context.h"
#include "worker/step/gather_plan.h"

namespace muster {

// Brings whole layers of trained and frozen parameters together from their shards, one layer ahead
// of their use. All devices of a group make the same calls in the same order.
class ParameterGatherer {
 public:
  // With `keep`, a layer stays until the next update.
  ParameterGatherer(const DeviceContext* context, CommQueue* comm, bool keep);

  // All of the model's tensors. Those in shards have values only between Enter and Leave.
  const TensorsByName& tensors() const { return tensors_; }
  std::vector<GatherPlan> Plan(const Graph& graph, bool backward) const;

  // `step` is for the fault hook.
  absl::Status Enter(std::span<const GatherPlan> plans, size_t plan, int64_t step);
  void Leave(const GatherPlan& plan);
  void OnUpdate();
  // From now on, takes that slot of the shards for the trained parameters.
  void ReadFrom(int slot);

 private:
  // The trained or the frozen parameters of one layer.
  struct Layer {
    bool is_frozen = false;
    // Where this device's block of them lies in its shard.
    Range block;
    // The memory of all blocks.
    at::Tensor whole;
    // Set if the blocks travel as bfloat16, which then also saves autocast from making a copy that
    // autograd would keep. It is the memory of the parameters that the model needs unrounded.
    at::Tensor exact;
    // This device's parts of those, in its block and in `exact`.
    std::vector<std::pair<Range, Range>> exact_parts;
    // Of its gather; 0 if it is neither here nor on its way.
    int64_t ticket = 0;
  };

  void AddLayer(SlotId id, int layer, const std::vector<bool>& rounded);
  absl::Status Gather(const Layer& layer, int slot) const;

  const DeviceContext* context_;
  CommQueue* comm_;
  bool keep_;
  int slot_ = 0;
  BufferPool pool_;
  // Buffers of very different sizes would displace each other in one pool.
  BufferPool exact_pool_;
  std::vector<Layer> layers_;
  TensorsByName tensors_;
};

}  // namespace muster
