#include "worker/optim/rules/rules.h"

namespace muster {

// Nesterov's momentum, with Δ as the gradient.
MergeRule DiLoCo(const v1::Strategy::DiLoCo& settings) {
  const Terms velocity = settings.momentum() * kMomentum + kDifference;
  const Terms step =
      settings.outer_learning_rate() * (kDifference + settings.momentum() * velocity);
  MergeRule rule{.merge = [=](const MergeFacts&) {
    return Merge{.anchor = kAnchor - step, .momentum = velocity};
  }};
  if (settings.fragments() <= 1) return rule;
  rule = Delayed(rule, settings.alpha());
  rule.fragments = settings.fragments();
  // The fragment that leaves is not the one that has just arrived.
  rule.difference = kAnchor - kKept;
  return rule;
}

}  // namespace muster
