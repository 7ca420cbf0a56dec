#include "worker/optim/rules/merge_rule.h"

namespace muster {
namespace {

// Below this, dividing by a rate could overflow a float.
constexpr double kLeastRate = 1e-30;

// The momentum is in units of gradients, so that it follows a change of the learning rate.
MergeRule SlowMo(double momentum, double outer_rate) {
  return {.merge = [=](const MergeFacts& facts) {
    const double rate = facts.learning_rate;
    return Merge{
        .anchor = kAnchor - outer_rate * (kDifference + momentum * rate * kMomentum),
        .momentum = momentum * kMomentum + (rate >= kLeastRate ? 1 / rate : 0) * kDifference};
  }};
}

MergeRule Bmuf(const v1::Strategy::Bmuf& settings) {
  const Terms start = kAnchor - (settings.nesterov() ? settings.momentum() : 0) * kMomentum;
  const Terms step = settings.momentum() * kMomentum + settings.outer_learning_rate() * kDifference;
  return {.start = start, .difference = start - kTrained, .merge = [=](const MergeFacts&) {
            return Merge{.anchor = kAnchor - step, .momentum = step};
          }};
}

// Makes `rule` merge in the background. Partitions keep their models, and move them a share `alpha`
// of the way to each anchor that arrives.
MergeRule Delayed(MergeRule rule, double alpha) {
  rule.start = (1 - alpha) * kKept + alpha * kAnchor;
  rule.keep = kTrained;
  rule.difference = kAnchor - rule.start;
  rule.result = kKept;
  return rule;
}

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

// FedAvg, if `mu` is 0.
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

// Each partition and the anchor pull on each other with the same force.
MergeRule Elastic(const v1::Strategy::Elastic& settings) {
  const double alpha = settings.alpha();
  return {.start = kKept,
          .keep = kTrained - alpha * (kTrained - kAnchor),
          .merge = [=](const MergeFacts& facts) {
            return Merge{.anchor = kAnchor - alpha * facts.partitions * kDifference};
          }};
}

// A partition keeps how far it got in its last round, and adds that to the mean of the models that
// the round started from.
MergeRule CoCoD() {
  const Terms start = kAnchor + kKept;
  return {.start = start,
          .keep = kTrained - start,
          .first_kept = {},
          .difference = kAnchor - start,
          .result = start};
}

}  // namespace

MergeRule RuleOf(const v1::Strategy& strategy) {
  switch (strategy.kind_case()) {
    case v1::Strategy::kSlowmo:
      return SlowMo(strategy.slowmo().momentum(), strategy.slowmo().outer_learning_rate());
    case v1::Strategy::kBmuf:
      return Bmuf(strategy.bmuf());
    case v1::Strategy::kDiloco:
      return DiLoCo(strategy.diloco());
    case v1::Strategy::kFedavg:
      return FedProx(0);
    case v1::Strategy::kFedprox:
      return FedProx(strategy.fedprox().mu());
    case v1::Strategy::kFednova:
      return FedNova(strategy.fednova());
    case v1::Strategy::kElastic:
      return Elastic(strategy.elastic());
    case v1::Strategy::kOverlap:
      return Delayed(SlowMo(strategy.overlap().momentum(), /*outer_rate=*/1),
                     strategy.overlap().alpha());
    case v1::Strategy::kCocod:
      return CoCoD();
    case v1::Strategy::kLocalSgd:
    case v1::Strategy::kDdp:
    case v1::Strategy::kSharded:
    case v1::Strategy::KIND_NOT_SET:
      break;
  }
  return {};
}

}  // namespace muster
