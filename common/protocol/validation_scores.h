// A validation's metrics by name, so that every place that shows them shows the same ones.
#pragma once

#include <string>
#include <vector>

#include "muster/stored/v1/checkpoint.pb.h"
#include "muster/v1/job.pb.h"

namespace muster {

struct NamedScore {
  std::string name;
  double value;
};

// The loss, and then each other number that the validation has measured.
std::vector<NamedScore> ScoresOf(const v1::Validation& validation);

// Whether a higher value of the metric is better.
bool IsReward(v1::Metric metric);

// The best validation as far as `standing` knows it: its step, and the metric that made it the
// best. If that is not the loss, the loss is NaN.
v1::Validation BestValidationOf(const stored::v1::Standing& standing);

}  // namespace muster
