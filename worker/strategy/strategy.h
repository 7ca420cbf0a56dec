#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <absl/status/statusor.h>

#include "worker/collective/collective.h"
#include "worker/device/backend.h"
#include "worker/model/workload.h"
#include "worker/state/training_state.h"
#include "worker/strategy/fault_hook.h"

namespace muster {

// What one device's thread works with during one generation.
struct DeviceContext {
  const Workload& workload;
  const Backend& backend;
  // Among this worker's devices.
  int index;
  Collective& collective;
  // Shared with the worker's other devices, if they share memory.
  TrainingState& state;
  const FaultHook& fault_hook;

  at::Device device() const { return backend.devices()[index]; }
  // Whether a sum over all devices needs no traffic.
  bool all_in_memory() const {
    return collective.size() == (backend.shares_memory() ? std::ssize(backend.devices()) : 1);
  }
  void Enter(Phase phase, int64_t step) const {
    if (fault_hook && index == 0) fault_hook(phase, step);
  }
};

struct StepRequest {
  // From 1.
  int64_t step;
  // Adam's t, if the step is not skipped.
  int64_t update_number;
  double learning_rate;
  bool stop;
};

// What all devices learn together from a step's exchange.
struct StepResult {
  double loss;
  // Before clipping; set only if the job clips.
  std::optional<double> gradient_norm;
  // Some device's gradient was not finite, or no label counted. None has changed its state.
  bool skipped;
  // This device's was one of them.
  bool at_fault;
  // Some device asked to stop after this step.
  bool stop;
};

// How one device turns rows into a change of the training state.
class Strategy {
 public:
  virtual ~Strategy() = default;
  // Computes, exchanges, and only then mutates: after an error the state is as it was.
  virtual absl::StatusOr<StepResult> Step(const StepRequest& request) = 0;
};

std::unique_ptr<Strategy> MakeStrategy(const DeviceContext& context);

}  // namespace muster
