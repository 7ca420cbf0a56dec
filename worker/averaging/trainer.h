#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/averaging/round_context.h"
#include "worker/executor/executor.h"
#include "worker/model/batch.h"
#include "worker/ordering/sketcher.h"
#include "worker/state/training_state.h"

namespace muster {

// A model and an optimizer on one device, with which it trains one partition after another.
// Nothing in it outlives a round, so a round that fails leaves no trace.
class Trainer {
 public:
  struct Loss {
    double sum = 0;
    double count = 0;
    // Of the sum, its gradient and the buffers that changed.
    bool finite = true;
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
  // Leaves the gradient of the rows' summed loss. `key` decides the random numbers. `place` is for
  // a balancing ordering.
  Loss ComputeGradient(std::span<const int64_t> rows, uint64_t key, const LaneStep& place);
  // Makes the changes of that computation to the buffers count.
  void KeepBuffers();

 private:
  const RoundContext* context_;
  at::Device device_;
  std::vector<at::Tensor> flat_;
  TensorsByName tensors_;
  at::Tensor gradient_;
  at::Tensor message_;
  // The summed loss, and the flag for what is not finite.
  at::Tensor outcome_;
  Batch batch_;
  PhaseClock clock_;
  std::unique_ptr<Sketcher> sketcher_;
  Executor executor_;
};

}  // namespace muster
