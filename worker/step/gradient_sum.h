#pragma once

#include <cstdint>
#include <vector>

#include <absl/functional/function_ref.h>

#include "worker/device/comm_thread.h"
#include "worker/step/step_engine.h"
#include "worker/step/trailer.h"

namespace muster {

// Sums a trailer and the whole flat gradient behind it over all devices. Between workers, buckets
// of finished layers go out while backward still runs. They follow from the layout alone, so all
// devices send the same ones in the same order.
class GradientSum {
 public:
  explicit GradientSum(const DeviceContext* context);

  Trailer& trailer() { return trailer_; }
  at::Tensor gradient() const {
    return GradientIn(message_, {0, context_->workload.layout.size()});
  }
  // Where the gradient starts in each of the parts from Finish.
  int64_t first_gradient() const { return trailer_size_; }
  // A range of the layout in one of the parts from Finish.
  at::Tensor GradientIn(const at::Tensor& part, Range range) const;

  // Call this for each layer from the last, once the gradients of the parameters that it is first
  // to use are whole.
  void OnLayerFinished(int layer);
  // Ends the sum; the trailer must be complete. Returns parts as Collective::SumInParts does. With
  // `lasting`, they stay valid through further collectives. Calls `meanwhile` before it waits.
  absl::StatusOr<std::vector<at::Tensor>> Finish(bool lasting, absl::FunctionRef<void()> meanwhile);

  // These replace OnLayerFinished and Finish if the host does not wait. The sum ends up in place.
  void QueueLayer(int layer, StepQueue& queue);
  void QueueRest(StepQueue& queue);
  // Whether a sum starts when the layer is finished.
  bool EndsBucket(int layer) const { return buckets_[layer].size() > 0; }

 private:
  // Checks what the layer completes, and returns its bucket, which is undefined if it has none.
  at::Tensor CloseBucket(int layer);
  absl::Status SumBucket(const at::Tensor& bucket);

  const DeviceContext* context_;
  int64_t trailer_size_;
  at::Tensor message_;
  Trailer trailer_;
  // For each layer, the stretch of the message that it completes; may be empty.
  std::vector<Range> buckets_;
  // What is left for Finish, and the gradients in that.
  Range rest_;
  at::Tensor last_gradients_;
  bool compress_;
  // Only the calls that are posted to `comm_` use this.
  at::Tensor compressed_;
  std::unique_ptr<CommQueue> comm_;
};

}  // namespace muster
