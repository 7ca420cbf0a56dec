#include "worker/optim/optimizer.h"

namespace muster {
namespace {

// Adam and both forms of AdamW, which differ in where the weight decay and epsilon go.
class Adam final : public Optimizer {
 public:
  explicit Adam(const v1::Optimizer& spec) {
    using enum kernels::UpdateRule;
    const auto read = [&](kernels::UpdateRule rule, const auto& adam) {
      settings_ = {.rule = rule,
                   .weight_decay = adam.weight_decay(),
                   .beta1 = adam.beta1(),
                   .beta2 = adam.beta2(),
                   .epsilon = adam.epsilon()};
    };
    if (spec.has_adam()) read(kAdam, spec.adam());
    if (spec.has_adamw()) read(spec.adamw().legacy() ? kAdamWLegacy : kAdamW, spec.adamw());
  }

  std::string kind() const override {
    return settings_.rule == kernels::UpdateRule::kAdam ? "adam" : "adamw";
  }

  std::vector<std::string> slots() const override { return {"exp_avg", "exp_avg_sq"}; }

  kernels::UpdateCoefficients Coefficients(const UpdateSettings& update) const override {
    kernels::OptimizerSettings settings = settings_;
    settings.learning_rate = update.learning_rate;
    settings.weight_decay = update.weight_decay.value_or(settings.weight_decay);
    return kernels::CoefficientsFor(settings, update.update_number, update.gradient_scale);
  }

 private:
  kernels::OptimizerSettings settings_;
};

const bool kHasAdam = RegisterOptimizer<Adam>(v1::Optimizer::kAdam);
const bool kHasAdamW = RegisterOptimizer<Adam>(v1::Optimizer::kAdamw);

}  // namespace

}  // namespace muster
