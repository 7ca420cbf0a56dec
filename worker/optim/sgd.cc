#include "worker/optim/optimizer.h"

namespace muster {
namespace {

// Gradient descent, with or without momentum, as torch.optim.SGD.
class Sgd final : public Optimizer {
 public:
  explicit Sgd(const v1::Optimizer& spec) : spec_(spec.sgd()) {}

  std::string kind() const override { return spec_.momentum() != 0 ? "sgd with momentum" : "sgd"; }

  std::vector<std::string> slots() const override {
    if (spec_.momentum() == 0) return {};
    return {"momentum_buffer"};
  }

  kernels::UpdateCoefficients Coefficients(const UpdateSettings& update) const override {
    return kernels::CoefficientsFor(
        {.rule = kernels::UpdateRule::kSgd,
         .learning_rate = update.learning_rate,
         .weight_decay = update.weight_decay.value_or(spec_.weight_decay()),
         .momentum = spec_.momentum(),
         .nesterov = spec_.nesterov(),
         .proximal = update.proximal},
        update.update_number, update.gradient_scale);
  }

 private:
  v1::Optimizer::Sgd spec_;
};

const bool kHasSgd = RegisterOptimizer<Sgd>(v1::Optimizer::kSgd);

}  // namespace

}  // namespace muster
