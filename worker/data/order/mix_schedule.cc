#include "worker/data/order/mix_schedule.h"

#include <algorithm>
#include <numeric>

#include <absl/log/absl_check.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/base/random.h"
#include "worker/data/order/apportion.h"
#include "worker/data/order/permutation.h"
#include "worker/data/order/row_schedule.h"

namespace muster {
namespace {

// These keep the two uses of the seed apart. The numbers are part of the stored formats.
constexpr uint64_t kOrderOfPass = 0;
constexpr uint64_t kOrderInBatch = 1;

}  // namespace

MixSchedule::MixSchedule(const v1::JobSpec& spec, std::span<const int64_t> rows_per_file,
                         int64_t block_rows)
    : shuffle_(spec.ordering().has_reshuffle()), seed_(spec.seed()) {
  auto file = rows_per_file.begin();
  for (int64_t first = 0; const v1::Data::Source& source : spec.data().mix()) {
    sources_.push_back({first, std::reduce(file, file + source.train_size(), first)});
    first = sources_.back().end;
    file += source.train_size();
  }
  for (int partition = 0; partition < spec.data().partitions(); ++partition) {
    rows_per_step_.push_back(RowsPerStep(spec, partition));
  }
  for (int partition = 0; shuffle_ && block_rows > 0 && partition < partitions(); ++partition) {
    const Random key(RandomUse::kRowOrder, {seed_, static_cast<uint64_t>(partition), kOrderOfPass});
    for (size_t source = 0; source < sources_.size(); ++source) {
      const BlockOrder::Layout layout{.rows = sources_[source],
                                      .partition = partition,
                                      .partitions = partitions(),
                                      .block_rows = block_rows,
                                      .orders = partitions() * std::ssize(sources_)};
      block_orders_.push_back(std::make_shared<BlockOrder>(layout, key.With(source)));
    }
  }
}

std::string MixSchedule::Description() const {
  const auto size = [](std::string* text, Range rows) { absl::StrAppend(text, rows.size()); };
  return absl::StrCat("a mix of ", absl::StrJoin(sources_, " + ", size), " rows");
}

stored::v1::Mix MixSchedule::Steer(const stored::v1::Mix& before, std::span<const double> weights,
                                   int64_t step,
                                   absl::FunctionRef<int64_t(int partition)> steps_of) const {
  // Rounding starts afresh with new weights, so any other change of the settings must not count.
  if (std::ranges::equal(before.weights(), weights)) return before;
  stored::v1::Mix after;
  after.set_step(step);
  after.mutable_weights()->Assign(weights.begin(), weights.end());
  for (int partition = 0; step > 0 && partition < partitions(); ++partition) {
    const std::vector<int64_t> drawn = Drawn(before, partition, steps_of(partition));
    after.mutable_rows()->Add(drawn.begin(), drawn.end());
  }
  return after;
}

std::vector<int64_t> MixSchedule::Drawn(const stored::v1::Mix& mix, int partition,
                                        int64_t steps) const {
  ABSL_CHECK_EQ(mix.weights_size(), std::ssize(sources_));
  std::span<const int64_t> earlier;
  if (!mix.rows().empty()) {
    ABSL_CHECK_EQ(mix.rows_size(), partitions() * mix.weights_size());
    earlier = std::span(mix.rows()).subspan(partition * sources_.size(), sources_.size());
  }
  // No step is short, so the earlier rows also tell at which of its own steps the weights changed.
  const int64_t since =
      steps * rows_per_step_[partition] - std::reduce(earlier.begin(), earlier.end());
  ABSL_CHECK_GE(since, 0);
  std::vector<int64_t> drawn = Apportion(since, mix.weights(), partition, partitions());
  for (size_t source = 0; source < earlier.size(); ++source) drawn[source] += earlier[source];
  return drawn;
}

void MixSchedule::AddRows(const stored::v1::Mix& mix, int partition, int64_t steps_done,
                          std::vector<int64_t>& rows) const {
  const std::vector<int64_t> from = Drawn(mix, partition, steps_done);
  const std::vector<int64_t> to = Drawn(mix, partition, steps_done + 1);
  const Random key(RandomUse::kRowOrder, {seed_, static_cast<uint64_t>(partition)});
  for (size_t source = 0; source < sources_.size(); ++source) {
    if (!block_orders_.empty()) {
      block_orders_[partition * sources_.size() + source]->AddRows({from[source], to[source]},
                                                                   rows);
      continue;
    }
    const int64_t own_rows = DivideUp(sources_[source].size() - partition, partitions());
    const Random of_source = key.With(kOrderOfPass).With(source);
    for (int64_t draw = from[source]; draw < to[source]; ++draw) {
      int64_t place = draw % own_rows;
      if (shuffle_) place = ShuffledAt(place, own_rows, of_source.With(draw / own_rows));
      rows.push_back(sources_[source].begin + partition + place * partitions());
    }
  }
  // Otherwise a forward pass, and so a BatchNorm, would see one source at a time.
  if (shuffle_) {
    key.With(kOrderInBatch)
        .With(steps_done)
        .Shuffle(std::span(rows).last(rows_per_step_[partition]));
  }
}

}  // namespace muster
