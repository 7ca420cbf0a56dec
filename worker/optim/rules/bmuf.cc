#include "worker/optim/rules/rules.h"

namespace muster {

MergeRule Bmuf(const v1::Strategy::Bmuf& settings) {
  const Terms start = kAnchor - (settings.nesterov() ? settings.momentum() : 0) * kMomentum;
  const Terms step = settings.momentum() * kMomentum + settings.outer_learning_rate() * kDifference;
  return {.start = start, .difference = start - kTrained, .merge = [=](const MergeFacts&) {
            return Merge{.anchor = kAnchor - step, .momentum = step};
          }};
}

}  // namespace muster
