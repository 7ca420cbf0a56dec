// The merge rules, from resolved settings. docs/strategies.md has their formulas.
#pragma once

#include "muster/v1/job_spec.pb.h"
#include "worker/optim/rules/merge_rule.h"

namespace muster {

MergeRule RuleOf(const v1::Strategy& strategy);

MergeRule SlowMo(double momentum, double outer_rate);
MergeRule Bmuf(const v1::Strategy::Bmuf& settings);
MergeRule DiLoCo(const v1::Strategy::DiLoCo& settings);
// FedAvg, if `mu` is 0.
MergeRule FedProx(double mu);
MergeRule FedNova(const v1::Strategy::FedNova& settings);
MergeRule Elastic(const v1::Strategy::Elastic& settings);
MergeRule OverlapSgd(const v1::Strategy::Overlap& settings);
MergeRule CoCoD();

// Makes `rule` merge in the background. Partitions keep their models, and move them a share `alpha`
// of the way to each anchor that arrives.
MergeRule Delayed(MergeRule rule, double alpha);

}  // namespace muster
