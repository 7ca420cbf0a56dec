// Questions about a resolved spec that the coordinator and the workers must answer alike.
#pragma once

#include <string>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// Whether partitions train models of their own, which are merged in rounds.
inline bool Averages(const v1::JobSpec& spec) {
  const v1::Strategy::KindCase kind = spec.strategy().kind_case();
  return kind != v1::Strategy::KIND_NOT_SET && kind != v1::Strategy::kDdp &&
         kind != v1::Strategy::kSharded;
}

// Whether the workers form groups. Under ddp, groups that do not shard would change nothing.
inline bool HasGroups(const v1::JobSpec& spec) {
  return spec.has_group() && (Averages(spec) || spec.group().has_sharded());
}

// Whether the training state is in shards, so that no one device holds all of it.
inline bool Shards(const v1::JobSpec& spec) {
  return spec.strategy().has_sharded() || HasGroups(spec);
}

// The stage is 0 if the job does not shard. A partition that is replicated in its group is at stage
// 1: that moves as many bytes as replicating the moments too, and gives the same result.
inline v1::Strategy::Sharded ShardingOf(const v1::JobSpec& spec) {
  if (!HasGroups(spec)) return spec.strategy().sharded();
  if (spec.group().has_sharded()) return spec.group().sharded();
  v1::Strategy::Sharded sharding;
  sharding.set_stage(1);
  sharding.set_redundancy(1);
  return sharding;
}

// Returns the name of a strategy or an ordering, as a job file spells it.
template <typename Choice>
std::string KindName(const Choice& choice) {
  return std::string(Choice::descriptor()->FindFieldByNumber(choice.kind_case())->name());
}

// Whether workers get the model from the coordinator and send it what they save.
inline bool FilesGoThroughCoordinator(const v1::JobSpec& spec) {
  return spec.data().has_private_() || spec.transport() == v1::RELAY;
}

inline bool Validates(const v1::JobSpec& spec) {
  const v1::Data& data = spec.data();
  return !data.validation().empty() || data.has_validation_fraction() ||
         !data.private_().validation().empty();
}

// Null unless the ordering balances gradients.
inline const v1::Ordering::Balancing* BalancingOf(const v1::JobSpec& spec) {
  const v1::Ordering& ordering = spec.ordering();
  if (ordering.has_cd_grab()) return &ordering.cd_grab();
  if (ordering.has_pair_balance()) return &ordering.pair_balance();
  return ordering.has_grab() ? &ordering.grab() : nullptr;
}

}  // namespace muster
