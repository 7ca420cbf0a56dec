#pragma once

#include <memory>
#include <optional>

#include "worker/step/gradient_sum.h"
#include "worker/step/matrix_directions.h"
#include "worker/step/micro_batcher.h"
#include "worker/step/step_engine.h"

namespace muster {

// The StepEngine in which every device has the whole model, and all apply the same summed gradient.
class ReplicatedEngine : public StepEngine {
 public:
  // The model computes with `tensors`: the state's, or copies of them.
  ReplicatedEngine(const DeviceContext& context, const TensorsByName& tensors);

  absl::StatusOr<StepResult> Step(const StepRequest& request, NextRequest next) override;
  std::unique_ptr<Evaluator> MakeEvaluator(int slot) override;
  void OnStateReplaced() override { batcher_.Forget(); }
  // The group must be one device.
  absl::StatusOr<StepResult> ComputeGradient(int64_t step) override;
  at::Tensor gradient() const override { return sum_.gradient(); }

 protected:
  const DeviceContext& context() const { return context_; }
  const FlatLayout& layout() const { return layout_; }
  MicroBatcher& batcher() { return batcher_; }
  GradientSum& sum() { return sum_; }
  Executor& executor() { return executor_; }

 private:
  void Backpropagate(int64_t step);
  void Apply(const Change& change, const float* anchor, std::span<const at::Tensor> parts);

  DeviceContext context_;
  const FlatLayout& layout_;
  MicroBatcher batcher_;
  GradientSum sum_;
  Executor executor_;
  // Only Muon has them.
  std::optional<MatrixDirections> directions_;
};

// Returns an engine whose host queues steps ahead, if the device allows that.
std::unique_ptr<ReplicatedEngine> MakeReplicatedEngine(const DeviceContext& context);

}  // namespace muster
