#pragma once

#include <memory>

#include "worker/strategy/feeder.h"
#include "worker/strategy/gradient_sum.h"
#include "worker/strategy/strategy.h"

namespace muster {

// Every device has the whole model, and all apply the same summed gradient.
class Ddp : public Strategy {
 public:
  // The model computes with `tensors`: the state's, or copies of them.
  Ddp(const DeviceContext& context, const TensorsByName& tensors);

  absl::StatusOr<StepResult> Step(const StepRequest& request, NextRequest next) override;
  std::unique_ptr<Evaluator> MakeEvaluator() override;

 protected:
  const DeviceContext& context() const { return context_; }
  const FlatLayout& layout() const { return layout_; }
  Feeder& feeder() { return feeder_; }
  GradientSum& sum() { return sum_; }
  Executor& executor() { return executor_; }

 private:
  std::vector<at::Tensor> Gradients(std::span<const at::Tensor> parts, Range range) const;
  void Apply(const Change& change, std::span<const at::Tensor> parts);

  DeviceContext context_;
  const FlatLayout& layout_;
  Feeder feeder_;
  GradientSum sum_;
  Executor executor_;
};

}  // namespace muster
