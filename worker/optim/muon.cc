#include "worker/optim/muon.h"

namespace muster {
namespace {

// As an element-wise optimizer, Muon is the AdamW of its other parameters. A matrix keeps its
// momentum in AdamW's first moment, and its second moment stays zero.
class Muon final : public Optimizer {
 public:
  explicit Muon(const v1::Optimizer& spec) {
    v1::Optimizer others;
    *others.mutable_adamw() = spec.muon().adamw();
    adamw_ = MakeOptimizer(others);
  }

  std::string kind() const override { return "muon"; }
  std::vector<std::string> slots() const override { return adamw_->slots(); }

  kernels::UpdateCoefficients Coefficients(const UpdateSettings& update) const override {
    return adamw_->Coefficients(update);
  }

 private:
  std::unique_ptr<Optimizer> adamw_;
};

const bool kHasMuon = RegisterOptimizer<Muon>(v1::Optimizer::kMuon);

}  // namespace

// The new momentum is μB + (1−μ)g, and Nesterov's look-ahead from it is μ²B + (1−μ²)g.
kernels::UpdateCoefficients MuonInput(const v1::Optimizer::Muon& muon, double gradient_scale) {
  const double gain = 1 - muon.momentum() * (muon.nesterov() ? muon.momentum() : 1);
  return {.form = kernels::UpdateForm::kPlain,
          .gradient_scale = static_cast<float>(-gradient_scale),
          .coupled_decay = 1,
          .step_size = static_cast<float>(gain)};
}

kernels::UpdateCoefficients MuonMomentum(const v1::Optimizer::Muon& muon, double gradient_scale) {
  return {.form = kernels::UpdateForm::kMomentum,
          .gradient_scale = static_cast<float>((1 - muon.momentum()) * gradient_scale),
          .first_keep = static_cast<float>(muon.momentum()),
          .step_size = 0};
}

kernels::UpdateCoefficients MuonStep(double learning_rate, double weight_decay) {
  return {.form = kernels::UpdateForm::kPlain,
          .coupled_decay = static_cast<float>(weight_decay),
          .step_size = static_cast<float>(learning_rate)};
}

}  // namespace muster
