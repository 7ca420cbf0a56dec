#include "server/core/rate_changes.h"

#include <algorithm>

#include <google/protobuf/util/message_differencer.h>

#include "common/spec/job_length.h"
#include "common/spec/strategy_kind.h"

namespace muster {

stored::v1::RateChange RateSettings(const v1::JobSpec& spec) {
  stored::v1::RateChange settings;
  settings.set_learning_rate(spec.optimizer().learning_rate());
  // The rate has a field of its own, and the groups never change.
  *settings.mutable_optimizer() = spec.optimizer();
  settings.mutable_optimizer()->clear_learning_rate();
  settings.mutable_optimizer()->clear_groups();
  if (FollowsLimits(spec.optimizer().schedule())) {
    if (spec.has_epochs()) settings.set_epochs(spec.epochs());
    if (spec.has_max_steps()) settings.set_max_steps(spec.max_steps());
  }
  if (Averages(spec)) {
    *settings.mutable_period() = spec.period();
    *settings.mutable_strategy() = spec.strategy();
  }
  for (const v1::Data::Source& source : spec.data().mix()) {
    settings.add_mix_weights(source.weight());
  }
  return settings;
}

void RecordSettings(const v1::JobSpec& spec, int64_t step, RateChanges& rates) {
  if (rates.empty()) return;
  stored::v1::RateChange change = RateSettings(spec);
  change.set_step(rates.rbegin()->step());
  if (google::protobuf::util::MessageDifferencer::Equals(change, *rates.rbegin())) return;
  change.set_step(step);
  // After a rollback, the new settings also replace changes that were yet to be replayed.
  rates.erase(std::ranges::lower_bound(rates, step, {}, &stored::v1::RateChange::step),
              rates.end());
  *rates.Add() = change;
}

void RecordMissingOptimizers(const v1::JobSpec& spec, RateChanges& rates) {
  for (stored::v1::RateChange& change : rates) {
    if (!change.has_optimizer()) *change.mutable_optimizer() = RateSettings(spec).optimizer();
  }
}

}  // namespace muster
