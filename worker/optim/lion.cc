#include "worker/optim/optimizer.h"

namespace muster {
namespace {

// Lion (Chen et al., 2023), which moves every weight by the same amount and keeps one moment.
class Lion final : public Optimizer {
 public:
  explicit Lion(const v1::Optimizer& spec) : spec_(spec.lion()) {}

  std::string kind() const override { return "lion"; }
  std::vector<std::string> slots() const override { return {"exp_avg"}; }

  kernels::UpdateCoefficients Coefficients(const UpdateSettings& update) const override {
    const double decay = update.weight_decay.value_or(spec_.weight_decay());
    return {.form = kernels::UpdateForm::kSigned,
            .gradient_scale = static_cast<float>(update.gradient_scale),
            .parameter_keep = static_cast<float>(1 - update.learning_rate * decay),
            .first_keep = static_cast<float>(spec_.beta1()),
            .first_gain = static_cast<float>(1 - spec_.beta1()),
            .second_keep = static_cast<float>(spec_.beta2()),
            .second_gain = static_cast<float>(1 - spec_.beta2()),
            .step_size = static_cast<float>(update.learning_rate)};
  }

 private:
  v1::Optimizer::Lion spec_;
};

const bool kHasLion = RegisterOptimizer<Lion>(v1::Optimizer::kLion);

}  // namespace

}  // namespace muster
