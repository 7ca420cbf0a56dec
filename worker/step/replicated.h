#pragma once

#include <memory>

#include "worker/step/gradient_sum.h"
#include "worker/step/micro_batcher.h"
#include "worker/step/step_engine.h"

namespace muster {

// Every device has the whole model, and all apply the same summed gradient.
class ReplicatedEngine : public StepEngine {
 public:
  // The model computes with `tensors`: the state's, or copies of them.
  ReplicatedEngine(const DeviceContext& context, const TensorsByName& tensors);

  absl::StatusOr<StepResult> Step(const StepRequest& request, NextRequest next) override;
  std::unique_ptr<Evaluator> MakeEvaluator() override;

 protected:
  const DeviceContext& context() const { return context_; }
  const FlatLayout& layout() const { return layout_; }
  MicroBatcher& batcher() { return batcher_; }
  GradientSum& sum() { return sum_; }
  Executor& executor() { return executor_; }

 private:
  std::vector<at::Tensor> Gradients(std::span<const at::Tensor> parts, Range range) const;
  void Apply(const Change& change, std::span<const at::Tensor> parts);

  DeviceContext context_;
  const FlatLayout& layout_;
  MicroBatcher batcher_;
  GradientSum sum_;
  Executor executor_;
};

}  // namespace muster
