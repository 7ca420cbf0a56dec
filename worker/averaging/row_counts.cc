#include "worker/averaging/row_counts.h"

#include <algorithm>
#include <cmath>

#include "common/base/status.h"
#include "common/spec/field_checks.h"
#include "worker/data/loader/site_moments.h"

namespace muster {
namespace {

// For each numeric column, whether the job needs its mean.
struct Needs {
  std::vector<double> now;
  // For a site that may yet come with blanks.
  bool perhaps_all = false;
};

absl::StatusOr<Needs> AgreeOnNeeds(const RoundContext& context) {
  const Workload& workload = context.workload;
  const v1::Data& data = workload.spec.data();
  if (data.standardize()) return Needs{std::vector<double>(workload.data.moments.size(), 1)};
  Needs needs{{workload.data.has_blanks.begin(), workload.data.has_blanks.end()},
              context.generation.members_size() < data.private_().sites_size()};
  MUSTER_RETURN_IF_ERROR(context.Sum(needs.now));
  return needs;
}

absl::Status TooFewValues(const stored::v1::Preprocessing& preprocessing, int numeric_column) {
  std::string name = "the label";
  for (const stored::v1::Feature& feature : preprocessing.features()) {
    if (feature.has_numeric() && numeric_column-- == 0) name = "column " + Quoted(feature.column());
  }
  return Refused(
      "data.private: the mean of ", name, " is needed, but no site has the ", kLeastValuesShared,
      " values without which it sends none; list the column in data.exclude, or add rows");
}

// In two passes, since sums of squares about 0 would lose a small deviation beside a large mean.
absl::Status PoolColumns(const RoundContext& context, stored::v1::Rounds& rounds) {
  const bool scales = context.workload.spec.data().standardize();
  MUSTER_ASSIGN_OR_RETURN(const Needs needs, AgreeOnNeeds(context));
  std::vector<Moments> shared = context.workload.data.moments;
  std::vector<double> sums;
  for (size_t index = 0; Moments& column : shared) {
    const bool is_needed = needs.now[index++] > 0 || needs.perhaps_all;
    if (!is_needed || column.count() < kLeastValuesShared) column = {};
    const auto count = static_cast<double>(column.count());
    const auto blanks = static_cast<double>(scales ? column.blanks() : 0);
    sums.insert(sums.end(), {count, blanks, count * column.mean()});
  }
  MUSTER_RETURN_IF_ERROR(context.Sum(sums));
  rounds.clear_columns();
  std::vector<double> squares;
  for (const double* sum = sums.data(); const Moments& column : shared) {
    if (sum[0] == 0 && needs.now[squares.size()] > 0) {
      return TooFewValues(context.workload.data.preprocessing, rounds.columns_size());
    }
    stored::v1::Rounds::Column& pooled = *rounds.add_columns();
    pooled.set_count(static_cast<int64_t>(sum[0]));
    pooled.set_blanks(static_cast<int64_t>(sum[1]));
    pooled.set_mean(sum[2] / std::max(sum[0], 1.0));
    squares.push_back(column.squares() + static_cast<double>(column.count()) *
                                             std::pow(column.mean() - pooled.mean(), 2));
    sum += 3;
  }
  if (!scales) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(context.Sum(squares));
  for (int index = 0; index < rounds.columns_size(); ++index) {
    rounds.mutable_columns(index)->set_squares(squares[index]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ExchangeRowCounts(const RoundContext& context, stored::v1::Counters& counters) {
  const Workload& workload = context.workload;
  stored::v1::Rounds& rounds = *counters.mutable_rounds();
  std::vector<double> rows(workload.spec.data().partitions());
  for (const int partition : context.member().partitions()) {
    if (context.reports())
      rows[partition] = static_cast<double>(workload.schedule.CountRowsOf(partition));
  }
  MUSTER_RETURN_IF_ERROR(context.Sum(rows));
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
