#pragma once

#include <algorithm>
#include <string>

#include "common/spec/field_checks.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

inline bool HasMetric(const v1::JobSpec& spec, v1::Metric metric) {
  return std::ranges::count(spec.metrics(), metric) > 0;
}

inline bool HasMetricsBesideLoss(const v1::JobSpec& spec) {
  return std::ranges::any_of(spec.metrics(), [](int metric) { return metric > v1::LOSS; });
}

inline bool IsRegressionMetric(int metric) { return metric == v1::MAE || metric == v1::RMSE; }

// Returns the metric's name in a job file, which is "loss" for an unset one.
std::string MetricName(int metric);

// Checks `metrics` against the loss, and adds the one that early stopping follows.
void ResolveMetrics(v1::JobSpec& spec, FieldChecks& checks);

void CheckLossOptions(const v1::JobSpec& spec, FieldChecks& checks);

}  // namespace muster
