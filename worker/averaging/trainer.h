#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/averaging/round_context.h"
#include "worker/data/batch.h"
#include "worker/model/executor/executor.h"
#include "worker/model/sketch/sketcher.h"
#include "worker/state/training_state.h"

namespace muster {

// A model and an optimizer on one device, with which it trains one partition after another.
// It holds no state of the job. A round that fails may leave a step queued, so discard it then.
class Trainer {
 public:
  struct Step {
    std::vector<int64_t> rows;
    // Decides the random numbers.
    uint64_t key = 0;
    // For a balancing ordering.
    LaneStep place;
    // Without its scale.
    Change change;
  };

  struct Outcome {
    // Summed over `count` rows or labels.
    double loss = 0;
    double count = 0;
    // The loss, its gradient and the buffers that changed.
    bool finite = true;
    bool skipped = false;
  };

  // On the thread of the device. It reads the frozen tensors of `shared` in place if it can.
  Trainer(const RoundContext* context, const TrainingState& shared, int device);

  at::Device device() const { return device_; }
  // The flat parameters, and then each moment.
  std::span<const at::Tensor> flat() const { return flat_; }
  const TensorsByName& tensors() const { return tensors_; }
  const at::Tensor& gradient() const { return gradient_; }
  // For the caller to add up this device's part of a round's message.
  const at::Tensor& message() const { return message_; }

  PhaseClock& clock() { return clock_; }

  void LoadBuffers(const TrainingState& shared);
  // Leaves the gradient of the rows' summed loss.
  Outcome ComputeGradient(const Step& step);
  // Makes the changes of that computation to the buffers count.
  void KeepBuffers();

  // Computes a gradient and, unless the step must be skipped, applies it to `buffers`. A GPU is
  // given the step from `next`, if any, before its host waits for this one.
  Outcome Take(const Step& step, const kernels::UpdateBuffers& buffers,
               absl::FunctionRef<const Step*()> next);
  // If so, that step is under way, and must be the next one taken.
  bool is_ahead() const { return ahead_; }

 private:
  void Backpropagate(const Step& step, Host host);
  void Queue(const Step& step, const kernels::UpdateBuffers& buffers);
  // Nothing if the device has left the step to its host.
  std::optional<Outcome> Await();

  const RoundContext* context_;
  at::Device device_;
  std::vector<at::Tensor> flat_;
  TensorsByName tensors_;
  at::Tensor gradient_;
  at::Tensor message_;
  // Those of a trailer.
  at::Tensor slots_;
  LossSum loss_;
  Batch batch_;
  PhaseClock clock_;
  std::unique_ptr<Sketcher> sketcher_;
  Executor executor_;
  bool ahead_ = false;
  // May be null. Last, so that it waits for the device while all that the steps use still exists.
  std::unique_ptr<StepQueue> queue_;
};

}  // namespace muster
