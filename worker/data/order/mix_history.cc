#include "worker/data/order/mix_history.h"

#include <algorithm>
#include <ranges>

namespace muster {
namespace {

std::vector<double> WeightsAfter(const stored::v1::Generation& generation, int64_t steps_done) {
  for (const stored::v1::RateChange& change : generation.rates() | std::views::reverse) {
    if (change.step() > steps_done) continue;
    if (change.mix_weights().empty()) break;
    return {change.mix_weights().begin(), change.mix_weights().end()};
  }
  std::vector<double> weights;
  for (const v1::Data::Source& source : generation.spec().data().mix()) {
    weights.push_back(source.weight());
  }
  return weights;
}

}  // namespace

stored::v1::Mix NextMix(const RowSchedule& schedule, const stored::v1::Generation& generation,
                        const stored::v1::Counters& counters) {
  if (!schedule.mix()) return {};
  const auto steps_of = [&](int partition) {
    return counters.has_rounds() ? counters.rounds().partitions(partition).steps()
                                 : counters.step();
  };
  return schedule.mix()->Steer(counters.mix(), WeightsAfter(generation, counters.step()),
                               counters.step(), steps_of);
}

MixHistory::MixHistory(const RowSchedule& schedule, const stored::v1::Generation& generation,
                       const stored::v1::Counters& start)
    : mixes_{NextMix(schedule, generation, start)} {
  for (const stored::v1::RateChange& change : generation.rates()) {
    if (change.step() <= start.step()) continue;
    stored::v1::Counters then;
    then.set_step(change.step());
    *then.mutable_mix() = mixes_.back();
    mixes_.push_back(NextMix(schedule, generation, then));
  }
}

const stored::v1::Mix& MixHistory::After(int64_t steps_done) const {
  return *std::prev(std::ranges::upper_bound(mixes_, steps_done, {}, &stored::v1::Mix::step));
}

}  // namespace muster
