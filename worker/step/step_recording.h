#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "worker/step/backpropagation.h"
#include "worker/step/gradient_sum.h"

namespace muster {

// Records a step's passes once the device is seen to wait for its host, and from then on replays
// them for steps of that shape.
class StepRecording {
 public:
  // `tensors` and `sum` are those that the steps compute with. All must outlive this.
  StepRecording(StepQueue* queue, Backpropagation passes, const TensorsByName* tensors,
                const GradientSum* sum);

  void Observe(const StepQueue::Outcome& outcome);
  // Queues what Backpropagation::Run would for the prepared step, or returns false.
  bool ReplayPasses(absl::FunctionRef<void(int layer)> on_layer);
  // Queues `work`, whose launches are the same in every step. It is recorded once the passes are.
  void QueueEpilogue(const std::function<void()>& work);

 private:
  // All that a recording takes for granted.
  struct Shape {
    bool operator==(const Shape&) const = default;

    std::vector<const void*> inputs;
    size_t rows = 0;
    double share = 0;
  };

  bool in_use() const { return !replays_.empty(); }
  void Record();

  StepQueue* queue_;
  Backpropagation passes_;
  const TensorsByName* tensors_;
  const GradientSum* sum_;
  bool may_record_;
  int idle_steps_ = 0;
  Shape shape_;
  // The recording has its own executor, so that steps of other shapes never move its memory.
  std::optional<Executor> executor_;
  // A part ends with each bucket, whose sum can then run beside the rest of the backward pass.
  StepQueue::Replays replays_;
  std::function<void()> epilogue_;
};

}  // namespace muster
