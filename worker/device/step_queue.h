#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "worker/kernels/step_decision.h"
#include "worker/kernels/update_rule.h"

namespace muster {

// Lets a device exchange, decide on and apply whole steps while its host goes on to the next. For
// the device's own thread. Only Await and the destructor wait. A step is its sums, DecideStep, its
// updates and EndStep.
class StepQueue {
 public:
  // The most steps that may be begun and not yet awaited.
  static constexpr int kDepth = 2;

  // Work to be recorded. It calls `cut` wherever other work is to be queued between two parts.
  using Recordable = absl::FunctionRef<void(absl::FunctionRef<void()> cut)>;
  // One call for each part. They must be made in order, and none may be left out.
  using Replays = std::vector<std::function<void()>>;

  struct Outcome {
    kernels::StepDecision decision;
    // The device had finished before the host asked.
    bool was_ready = false;
    // For how long the device had nothing to do but wait for the sums.
    double exchange_seconds = 0;
  };

  virtual ~StepQueue() = default;

  // Sums over all devices in place, after all that is queued and beside what is queued later.
  virtual void Sum(const at::Tensor& values, bool as_bfloat16) = 0;
  // Queues the step's decision, to run once the sums are there. A `clip_norm` of 0 does not clip.
  virtual void DecideStep(const at::Tensor& trailer, const at::Tensor& gradient,
                          double clip_norm) = 0;
  // The latest decision's `held`, as a bool on the device.
  virtual const at::Tensor& held() const = 0;
  // Does nothing if the step is held. `bfloat16` is null, or gets the new parameters.
  virtual void Update(const kernels::UpdateCoefficients& coefficients,
                      const kernels::UpdateBuffers& buffers, const float* gradient,
                      uint16_t* bfloat16) = 0;
  virtual void EndStep() = 0;

  // Waits for the oldest step. After an error, neither it nor a later one has changed anything.
  virtual absl::StatusOr<Outcome> Await() = 0;
  // Lets steps be applied again after a decision that halts (see StepDecision::halts).
  virtual void Resume() = 0;

  // Returns calls that queue what `work` would, on the same memory, at the cost of one launch each.
  // Nothing runs meanwhile. Empty if that cannot be done, as when `work` reads a number back.
  virtual Replays Record(Recordable work) = 0;
};

}  // namespace muster
