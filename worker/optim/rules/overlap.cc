#include "worker/optim/rules/rules.h"

namespace muster {

MergeRule Delayed(MergeRule rule, double alpha) {
  rule.start = (1 - alpha) * kKept + alpha * kAnchor;
  rule.keep = kTrained;
  rule.difference = kAnchor - rule.start;
  rule.result = kKept;
  return rule;
}

MergeRule OverlapSgd(const v1::Strategy::Overlap& settings) {
  return Delayed(SlowMo(settings.momentum(), /*outer_rate=*/1), settings.alpha());
}

}  // namespace muster
