#include "common/spec/averaging_spec.h"

#include <algorithm>
#include <string>

#include "common/spec/strategy_kind.h"

namespace muster {
namespace {

// Far from where a product of two of them would overflow.
constexpr int64_t kMaxPeriodSteps = 1'000'000'000;
constexpr double kMaxPeriodSeconds = 7 * 24 * 3600;
constexpr int kMaxFragments = 1024;
constexpr int kDefaultPeriodSteps = 8;
constexpr int kPeriodsPerAdjustment = 10;

template <typename Rule>
void ResolveMomentum(const std::string& field, double fallback, Rule& rule, FieldChecks& checks) {
  if (!rule.has_momentum()) rule.set_momentum(fallback);
  checks.BelowOne(field + "momentum", rule.momentum());
}

template <typename Rule>
void ResolveOuterRate(const std::string& field, double fallback, Rule& rule, FieldChecks& checks) {
  if (!rule.has_outer_learning_rate()) rule.set_outer_learning_rate(fallback);
  checks.Coefficient(field + "outer_learning_rate", rule.outer_learning_rate());
}

template <typename Rule>
void ResolvePull(const std::string& field, double fallback, Rule& rule, FieldChecks& checks) {
  if (!rule.has_alpha()) rule.set_alpha(fallback);
  checks.Share(field + "alpha", rule.alpha());
}

template <typename Rule>
void ResolveProximal(const std::string& field, double fallback, const v1::Optimizer& optimizer,
                     Rule& rule, FieldChecks& checks) {
  if (!rule.has_mu()) rule.set_mu(fallback);
  checks.Coefficient(field + "mu", rule.mu());
  checks.Require(optimizer.has_sgd(), field.substr(0, field.size() - 1),
                 "is defined for SGD only; set `optimizer: {sgd: {}}`");
}

void ResolveDiLoCo(const std::string& field, const v1::JobSpec& spec, v1::Strategy::DiLoCo& diloco,
                   FieldChecks& checks) {
  ResolveMomentum(field, 0.9, diloco, checks);
  ResolveOuterRate(field, 0.7, diloco, checks);
  if (diloco.has_fragments())
    checks.Between(field + "fragments", diloco.fragments(), 1, kMaxFragments);
  if (diloco.fragments() <= 1) {
    checks.Require(!diloco.has_alpha(), field + "alpha", "needs at least 2 fragments");
    return;
  }
  ResolvePull(field, 0.5, diloco, checks);
  checks.Require(!spec.has_participation() || spec.participation() == 1, "participation",
                 "cannot be used with diloco's fragments, of which a partition must miss none");
}

// The job will have at least as many partitions as workers, or as groups.
void ResolveElastic(const std::string& field, const v1::JobSpec& spec,
                    v1::Strategy::Elastic& elastic, FieldChecks& checks) {
  const bool known = spec.data().has_partitions();
  const int groups = spec.workers().min() / std::max(spec.group().workers(), 1);
  const int count = known ? spec.data().partitions() : std::min(groups, spec.batch_size());
  const double usual = 0.9 / std::max(count, 1);
  if (!elastic.has_alpha() && known) elastic.set_alpha(usual);
  if (!elastic.has_alpha()) return;
  const double bound = 2.0 / (count + 1);
  checks.Require(elastic.alpha() > 0 && elastic.alpha() < bound, field + "alpha", elastic.alpha(),
                 " must be above 0 and below 2 / (partitions + 1), which is ", bound, " for ",
                 count, ", or the models swing further apart in each round; ", usual, " is usual");
}

void ResolveRule(v1::JobSpec& spec, FieldChecks& checks) {
  v1::Strategy& strategy = *spec.mutable_strategy();
  const std::string field = "strategy." + KindName(strategy) + ".";
  if (strategy.has_slowmo()) {
    ResolveMomentum(field, 0.5, *strategy.mutable_slowmo(), checks);
    ResolveOuterRate(field, 1, *strategy.mutable_slowmo(), checks);
  } else if (strategy.has_bmuf()) {
    ResolveMomentum(field, 0.5, *strategy.mutable_bmuf(), checks);
    ResolveOuterRate(field, 1, *strategy.mutable_bmuf(), checks);
  } else if (strategy.has_diloco()) {
    ResolveDiLoCo(field, spec, *strategy.mutable_diloco(), checks);
  } else if (strategy.has_fedprox()) {
    ResolveProximal(field, 0.01, spec.optimizer(), *strategy.mutable_fedprox(), checks);
  } else if (strategy.has_fednova()) {
    ResolveProximal(field, 0, spec.optimizer(), *strategy.mutable_fednova(), checks);
    ResolveMomentum(field, 0, *strategy.mutable_fednova(), checks);
    checks.Require(!spec.optimizer().sgd().nesterov(), "optimizer.sgd.nesterov",
                   "fednova is not defined for it; remove it");
    checks.Require(spec.optimizer().learning_rate() * strategy.fednova().mu() <= 1, field + "mu",
                   strategy.fednova().mu(),
                   " times the learning rate must be at most 1, or the "
                   "work that fednova divides by can reach 0");
  } else if (strategy.has_elastic()) {
    ResolveElastic(field, spec, *strategy.mutable_elastic(), checks);
  } else if (strategy.has_overlap()) {
    ResolvePull(field, 0.6, *strategy.mutable_overlap(), checks);
    ResolveMomentum(field, 0.7, *strategy.mutable_overlap(), checks);
  }
}

void ResolvePeriod(int partitions, v1::Period& period, FieldChecks& checks) {
  const auto check_steps = [&](std::string_view field, int64_t steps) {
    checks.Between(field, steps, 1, kMaxPeriodSteps);
  };
  if (!period.has_warmup_steps()) period.set_warmup_steps(0);
  checks.AtLeast("period.warmup_steps", period.warmup_steps(), 0);
  if (period.has_per_partition()) {
    const auto& steps = period.per_partition().steps();
    checks.Require(!steps.empty(), "period.per_partition.steps",
                   "is empty; give one for each partition");
    checks.Require(steps.size() == partitions, "period.per_partition.steps", "has ", steps.size(),
                   " entries, but the job has ", partitions, " partitions; give one for each");
    for (const int64_t each : steps) check_steps("period.per_partition.steps", each);
  } else if (period.has_local_epochs()) {
    check_steps("period.local_epochs", period.local_epochs());
  } else if (period.has_seconds()) {
    checks.Require(period.seconds() > 0 && period.seconds() <= kMaxPeriodSeconds, "period.seconds",
                   period.seconds(), " must be above 0 and at most ", kMaxPeriodSeconds);
  } else if (period.has_adaptive()) {
    v1::Period::Adaptive& adaptive = *period.mutable_adaptive();
    if (!adaptive.has_initial_steps()) adaptive.set_initial_steps(kDefaultPeriodSteps);
    check_steps("period.adaptive.initial_steps", adaptive.initial_steps());
    if (!checks.status().ok()) return;
    if (!adaptive.has_every_steps())
      adaptive.set_every_steps(kPeriodsPerAdjustment * adaptive.initial_steps());
    checks.AtLeast("period.adaptive.every_steps", adaptive.every_steps(), 1);
  } else {
    if (!period.has_steps()) period.set_steps(kDefaultPeriodSteps);
    check_steps("period.steps", period.steps());
  }
}

// A schedule decays towards the job's last step, which rounds do not always fix beforehand.
void CheckDecayHasEnd(const v1::JobSpec& spec, FieldChecks& checks) {
  const v1::Schedule& schedule = spec.optimizer().schedule();
  const v1::Period& period = spec.period();
  const bool epochs_fix_steps = !period.has_seconds() && !period.has_per_partition() &&
                                !spec.data().has_private_() && !spec.has_participation();
  const bool known = !spec.has_max_rounds() && (!spec.has_epochs() || epochs_fix_steps);
  if (known) return;
  checks.Require(
      !schedule.has_wsd() && !schedule.has_warmup_fraction(),
      schedule.has_wsd() ? "optimizer.schedule.wsd" : "optimizer.schedule.warmup_fraction",
      "needs the job's last step, which is not known beforehand; make max_steps the "
      "only limit");
  if (!schedule.has_linear() && !schedule.has_cosine()) return;
  checks.Require((schedule.has_linear() ? schedule.linear() : schedule.cosine()).has_total_steps(),
                 schedule.has_linear() ? "optimizer.schedule.linear.total_steps"
                                       : "optimizer.schedule.cosine.total_steps",
                 "is required, since this job's last step is not known beforehand; set it, or make "
                 "max_steps the only limit");
}

void RefuseAveragingFields(const v1::JobSpec& spec, FieldChecks& checks) {
  for (const auto& [field, is_set] : {std::pair{"period", spec.has_period()},
                                      {"max_rounds", spec.has_max_rounds()},
                                      {"participation", spec.has_participation()},
                                      {"transport", spec.transport() == v1::RELAY},
                                      {"compression", spec.compression() == v1::INT8},
                                      {"data.private", spec.data().has_private_()}}) {
    checks.Require(!is_set, field, "is for averaging strategies, such as local_sgd, but ",
                   KindName(spec.strategy()),
                   " exchanges gradients at every step; remove it, or change the strategy");
  }
}

}  // namespace

void ResolveAveraging(v1::JobSpec& spec, FieldChecks& checks) {
  if (!Averages(spec)) {
    RefuseAveragingFields(spec, checks);
    return;
  }
  ResolveRule(spec, checks);
  ResolvePeriod(spec.data().partitions(), *spec.mutable_period(), checks);
  checks.Require(!spec.optimizer().has_muon() || spec.period().warmup_steps() == 0,
                 "period.warmup_steps",
                 "cannot be used with optimizer.muon; remove it, or use another optimizer");
  if (spec.has_max_rounds()) checks.AtLeast("max_rounds", spec.max_rounds(), 1);
  if (spec.has_participation()) checks.Share("participation", spec.participation());
  if (spec.transport() == v1::TRANSPORT_UNSPECIFIED) {
    spec.set_transport(spec.data().has_private_() ? v1::RELAY : v1::DIRECT);
  }
  CheckDecayHasEnd(spec, checks);
}

}  // namespace muster
