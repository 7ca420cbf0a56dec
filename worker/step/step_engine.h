#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "worker/step/device_context.h"
#include "worker/step/evaluator.h"

namespace muster {

// What the whole job does after a step or a round, if any of its devices asks.
struct StopSaveFlags {
  bool stop = false;
  bool save = false;
};

// Tells an engine which step to take, and how to apply it.
struct StepRequest {
  // Steps count from 1.
  int64_t step;
  // The engine fills in its scale, and whether it is skipped.
  Change change;
  StopSaveFlags flags;
  // The weights that a proximal term pulls towards, on the engine's device.
  const float* anchor = nullptr;
  // If set, a sharded engine calls it just before it changes the state.
  std::function<void()> before_update;
};

// What all devices learn together from a step's exchange.
struct StepResult {
  // The mean over `count` rows or labels, and their sum.
  double loss;
  double loss_sum;
  double count;
  // The norm is that before clipping, and is set only if the job clips.
  std::optional<double> gradient_norm;
  // It is skipped if some device's gradient was not finite, or no label counted.
  Change change;
  // Some device's gradient was not finite, and this device's.
  bool non_finite;
  bool at_fault;
  // No label counted, and nothing was wrong.
  bool empty;
  StopSaveFlags flags;
};

// The request for the step after this one, if it follows at once whenever this one is neither
// skipped nor raises a flag.
using NextRequest = absl::FunctionRef<std::optional<StepRequest>()>;

// Turns rows into a change of the training state, as one device of a group. Every strategy takes
// its steps on one: under averaging, the group is that which trains the partition.
class StepEngine {
 public:
  virtual ~StepEngine() = default;
  // Computes, exchanges, and only then mutates: after an error the state is as it was.
  // If it gets a request from `next`, that step may be under way on return, with that request's
  // flags.
  virtual absl::StatusOr<StepResult> Step(const StepRequest& request, NextRequest next) = 0;
  // The evaluator takes the state's `slot` for the weights, and may exist only between two steps.
  virtual std::unique_ptr<Evaluator> MakeEvaluator(int slot) = 0;

  // The rest is for averaging. This must follow any change to the state or to the source of rows
  // that was not the engine's.
  virtual void OnStateReplaced() = 0;
  // Leaves the device's part of the gradient of the step's summed loss in gradient(), and changes
  // only the model's buffers.
  virtual absl::StatusOr<StepResult> ComputeGradient(int64_t step) = 0;
  virtual at::Tensor gradient() const = 0;
};

}  // namespace muster
