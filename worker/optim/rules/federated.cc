#include "worker/optim/rules/rules.h"

namespace muster {

MergeRule FedProx(double mu) {
  return {.weighs_rows = true, .clears_optimizer = true, .proximal = mu};
}

// Each difference is divided by the work that made it, so that a partition with more steps does not
// pull the result towards its own optimum.
MergeRule FedNova(const v1::Strategy::FedNova& settings) {
  MergeRule rule = FedProx(settings.mu());
  rule.divides_by_work = true;
  rule.merge = [settings](const MergeFacts& facts) {
    const Terms scaled = (settings.mu() == 0 ? facts.mean_work : facts.mean_steps) * kDifference;
    const Merge plain = SlowMo(settings.momentum(), /*outer_rate=*/1).merge(facts);
    return Merge{
        .anchor = Substitute(plain.anchor, Vector::kDifference, scaled),
        .momentum = Substitute(plain.momentum.value_or(Terms()), Vector::kDifference, scaled)};
  };
  return rule;
}

}  // namespace muster
