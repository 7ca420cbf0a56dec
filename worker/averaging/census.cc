#include "worker/averaging/census.h"

#include <algorithm>
#include <cmath>

#include "common/status.h"

namespace muster {
namespace {

// In two passes, since sums of squares about 0 would lose a small deviation beside a large mean.
absl::Status PoolColumns(const RoundContext& context, stored::v1::Rounds& rounds) {
  const std::vector<Moments>& own = context.workload.data.moments;
  std::vector<double> sums;
  for (const Moments& column : own) {
    const auto count = static_cast<double>(column.count());
    sums.insert(sums.end(), {count, static_cast<double>(column.blanks()), count * column.mean()});
  }
  MUSTER_RETURN_IF_ERROR(context.transport.Sum(sums));
  rounds.clear_columns();
  std::vector<double> squares;
  for (const double* sum = sums.data(); const Moments& column : own) {
    stored::v1::Rounds::Column& pooled = *rounds.add_columns();
    pooled.set_count(static_cast<int64_t>(sum[0]));
    pooled.set_blanks(static_cast<int64_t>(sum[1]));
    pooled.set_mean(sum[2] / std::max(sum[0], 1.0));
    squares.push_back(column.squares() + static_cast<double>(column.count()) *
                                             std::pow(column.mean() - pooled.mean(), 2));
    sum += 3;
  }
  MUSTER_RETURN_IF_ERROR(context.transport.Sum(squares));
  for (int index = 0; index < rounds.columns_size(); ++index) {
    rounds.mutable_columns(index)->set_squares(squares[index]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status TakeCensus(const RoundContext& context, stored::v1::Counters& counters) {
  const Workload& workload = context.workload;
  stored::v1::Rounds& rounds = *counters.mutable_rounds();
  std::vector<double> rows(workload.spec.data().partitions());
  for (const int partition : context.member().partitions()) {
    rows[partition] = static_cast<double>(workload.schedule.CountRowsOf(partition));
  }
  MUSTER_RETURN_IF_ERROR(context.transport.Sum(rows));
  while (rounds.partitions_size() < std::ssize(rows)) rounds.add_partitions();
  for (const auto& member : context.generation.members()) {
    for (const int partition : member.partitions()) {
      rounds.mutable_partitions(partition)->set_rows(static_cast<int64_t>(rows[partition]));
    }
  }
  const bool pools = workload.spec.data().has_private_() && counters.step() == 0;
  return pools ? PoolColumns(context, rounds) : absl::OkStatus();
}

std::vector<Moments> PooledMoments(const stored::v1::Counters& counters) {
  std::vector<Moments> moments;
  for (const stored::v1::Rounds::Column& column : counters.rounds().columns()) {
    moments.emplace_back(column.count(), column.blanks(), column.mean(), column.squares());
  }
  return moments;
}

}  // namespace muster
