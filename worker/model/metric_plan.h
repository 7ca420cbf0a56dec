#pragma once

#include <set>

#include "absl/status/statusor.h"
#include "worker/data/loader/job_data.h"
#include "worker/model/model.h"

namespace muster {

// What a job measures beside its loss, and how to read the model's outputs for that.
struct MetricPlan {
  bool Has(v1::Metric metric) const { return metrics.contains(metric); }
  bool CountsClasses() const { return Has(v1::F1) || Has(v1::PER_CLASS); }
  // One question of yes or no has two classes. Of several, each is one.
  int64_t classes() const { return kind == PredictionKind::kBinary && width == 1 ? 2 : width; }

  std::set<int> metrics;
  PredictionKind kind = PredictionKind::kNone;
  // The classes, or a row's questions of yes or no. A sequence of those counts as many rows.
  int64_t width = 1;
  // As in Model.
  std::optional<Comparison> comparison;
  stored::v1::Label label;
  bool labels_are_tokens = false;
};

// `scored` is null if this worker has no rows to score. Refuses
// metrics that do not fit the model, or would take too much memory.
absl::StatusOr<MetricPlan> PlanMetrics(const v1::JobSpec& spec, const Model& model,
                                       const JobData& data, const Dataset* scored);

}  // namespace muster
