#include "worker/optim/rules/rules.h"

namespace muster {

namespace {

// Below this, dividing by a rate could overflow a float.
constexpr double kLeastRate = 1e-30;

}  // namespace

// The momentum is in units of gradients, so that it follows a change of the learning rate.
MergeRule SlowMo(double momentum, double outer_rate) {
  return {.merge = [=](const MergeFacts& facts) {
    const double rate = facts.learning_rate;
    return Merge{
        .anchor = kAnchor - outer_rate * (kDifference + momentum * rate * kMomentum),
        .momentum = momentum * kMomentum + (rate >= kLeastRate ? 1 / rate : 0) * kDifference};
  }};
}

}  // namespace muster
