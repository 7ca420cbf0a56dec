#pragma once

#include <cstdint>

#include <absl/status/status.h>

#include "worker/data/batch.h"
#include "worker/model/executor/executor.h"
#include "worker/step/device_context.h"

namespace muster {

// Runs the model in evaluation mode. This one is for a device that has all of its tensors.
class Evaluator {
 public:
  Evaluator(const Workload& workload, at::Device device, const TensorsByName& tensors)
      : executor_(workload.model.evaluation, tensors, {},
                  workload.Options(device, /*training=*/false)) {}
  Evaluator(const DeviceContext& context, const TensorsByName& tensors)
      : Evaluator(context.workload, context.device(), tensors) {}
  virtual ~Evaluator() = default;

  // All devices call it equally often. One that has run out of rows passes null.
  virtual absl::Status Forward(Batch* batch, uint64_t random_key) {
    if (batch != nullptr) executor_.Forward(batch->Deliver(), {random_key});
    return absl::OkStatus();
  }

  std::span<Value* const> outputs() const { return executor_.outputs(); }

 protected:
  Executor& executor() { return executor_; }

 private:
  Executor executor_;
};

}  // namespace muster
