#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "worker/step/device_context.h"
#include "worker/step/evaluator.h"

namespace muster {

struct StepRequest {
  // From 1.
  int64_t step;
  // Adam's t, if the step is not skipped.
  int64_t update_number;
  double learning_rate;
  // For all devices to do after this step.
  bool stop;
  bool save;
};

// What all devices learn together from a step's exchange.
struct StepResult {
  double loss;
  // Before clipping; set only if the job clips.
  std::optional<double> gradient_norm;
  // It is skipped if some device's gradient was not finite, or no label counted.
  Change change;
  // This device's gradient was not finite.
  bool at_fault;
  // No label counted, and nothing was wrong.
  bool empty;
  // Some device asked for it.
  bool stop;
  bool save;
};

// The request for the step after this one, if it follows at once whenever this one is neither
// skipped nor raises a flag.
using NextRequest = absl::FunctionRef<std::optional<StepRequest>()>;

// How one device turns rows into a change of the training state.
class StepEngine {
 public:
  virtual ~StepEngine() = default;
  // Computes, exchanges, and only then mutates: after an error the state is as it was.
  // If it gets a request from `next`, that step may be under way on return, with that request's
  // flags.
  virtual absl::StatusOr<StepResult> Step(const StepRequest& request, NextRequest next) = 0;
  // For use between two steps.
  virtual std::unique_ptr<Evaluator> MakeEvaluator() = 0;
};

}  // namespace muster
