#include "worker/job/early_stopping.h"

#include <cmath>

#include "common/base/status.h"
#include "common/protocol/validation_scores.h"
#include "common/spec/metrics_spec.h"

namespace muster {

namespace {

// Returns the metric so that less is better, or NaN if the labels did not define it.
double AsLoss(const v1::Validation& validation, v1::Metric metric) {
  const std::vector<NamedScore> scores = ScoresOf(validation);
  const auto score = std::ranges::find(scores, MetricName(metric), &NamedScore::name);
  if (score == scores.end()) return std::numeric_limits<double>::quiet_NaN();
  return IsReward(metric) ? -score->value : score->value;
}

}  // namespace

void RecordValidation(const v1::JobSpec& spec, const v1::Validation& validation,
                      stored::v1::Counters& counters) {
  v1::Metric metric = spec.early_stopping().metric();
  if (metric == v1::LOSS) metric = v1::METRIC_UNSPECIFIED;
  const double loss = AsLoss(validation, metric);
  if (counters.standing().step() != counters.step()) {
    *counters.mutable_earlier_standing() = counters.standing();
  }
  stored::v1::Standing& standing = *counters.mutable_standing() = counters.earlier_standing();
  // A job may resume a checkpoint whose validations were judged by another metric.
  if (standing.metric() != metric) standing.Clear();
  standing.set_metric(metric);
  standing.set_step(counters.step());
  // If the labels define no AUC, the model is not to blame.
  if (!std::isfinite(loss) && std::isfinite(validation.loss())) return;
  standing.set_misses(standing.misses() + 1);
  if (!std::isfinite(loss)) return;
  if (standing.best_step() == 0 || loss < standing.best_loss()) {
    standing.set_best_step(counters.step());
    standing.set_best_loss(loss);
  }
  if (!standing.has_loss_to_beat() ||
      loss < standing.loss_to_beat() - spec.early_stopping().min_delta()) {
    standing.set_loss_to_beat(loss);
    standing.set_misses(0);
  }
}

bool StopsEarly(const v1::JobSpec& spec, const stored::v1::Counters& counters) {
  return spec.has_early_stopping() &&
         counters.standing().misses() >= spec.early_stopping().patience();
}

bool IsBestSoFar(const v1::JobSpec& spec, const stored::v1::Counters& counters) {
  return spec.checkpoint().keep_best() && counters.step() > 0 &&
         counters.standing().best_step() == counters.step();
}

absl::Status CheckSkippedSteps(const v1::JobSpec& spec, const stored::v1::Counters& counters) {
  if (counters.skipped_in_a_row() < spec.max_skipped_steps()) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrCat(counters.skipped_in_a_row(), " steps in a row, up to step ", counters.step(),
                   ", had a gradient that was not finite; lower optimizer.learning_rate, or set "
                   "data.standardize"));
}

absl::Status CheckHasLearnt(const stored::v1::Counters& counters) {
  if (counters.updates() > 0 || counters.step() == 0) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat(
      "all ", counters.step(), " steps were skipped, since ",
      counters.skipped_in_a_row() > 0
          ? "no gradient was finite; check the initial weights, or set data.standardize"
          : "no label counted in any of them; check that the labels are not all ignored"));
}

}  // namespace muster
