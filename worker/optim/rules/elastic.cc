#include "worker/optim/rules/rules.h"

namespace muster {

// Each partition and the anchor pull on each other with the same force.
MergeRule Elastic(const v1::Strategy::Elastic& settings) {
  const double alpha = settings.alpha();
  return {.start = kKept,
          .keep = kTrained - alpha * (kTrained - kAnchor),
          .merge = [=](const MergeFacts& facts) {
            return Merge{.anchor = kAnchor - alpha * facts.partitions * kDifference};
          }};
}

}  // namespace muster
