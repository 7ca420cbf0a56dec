#include "worker/optim/optimizer.h"

namespace muster {
namespace {

template <typename Adam>
kernels::OptimizerSettings AdamSettings(kernels::UpdateRule rule, const Adam& adam) {
  return {.rule = rule,
          .weight_decay = adam.weight_decay(),
          .beta1 = adam.beta1(),
          .beta2 = adam.beta2(),
          .epsilon = adam.epsilon()};
}

}  // namespace

kernels::OptimizerSettings SettingsOf(const v1::Optimizer& optimizer) {
  using kernels::UpdateRule;
  kernels::OptimizerSettings settings{.rule = UpdateRule::kSgd,
                                      .weight_decay = optimizer.sgd().weight_decay(),
                                      .momentum = optimizer.sgd().momentum(),
                                      .nesterov = optimizer.sgd().nesterov()};
  if (optimizer.has_adam()) settings = AdamSettings(UpdateRule::kAdam, optimizer.adam());
  if (optimizer.has_adamw()) {
    const bool legacy = optimizer.adamw().legacy();
    settings =
        AdamSettings(legacy ? UpdateRule::kAdamWLegacy : UpdateRule::kAdamW, optimizer.adamw());
  }
  settings.learning_rate = optimizer.learning_rate();
  return settings;
}

std::vector<std::string> MomentNames(const v1::Optimizer& optimizer) {
  if (!optimizer.has_sgd()) return {"exp_avg", "exp_avg_sq"};
  if (optimizer.sgd().momentum() != 0) return {"momentum_buffer"};
  return {};
}

std::string OptimizerKind(const v1::Optimizer& optimizer) {
  if (optimizer.has_sgd()) return optimizer.sgd().momentum() != 0 ? "sgd with momentum" : "sgd";
  return optimizer.has_adam() ? "adam" : "adamw";
}

}  // namespace muster
