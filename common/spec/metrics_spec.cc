#include "common/spec/metrics_spec.h"

#include <set>

#include "absl/strings/ascii.h"

namespace muster {

std::string MetricName(int metric) {
  return absl::AsciiStrToLower(v1::Metric_Name(metric == 0 ? int{v1::LOSS} : metric));
}

void ResolveMetrics(v1::JobSpec& spec, FieldChecks& checks) {
  const v1::Metric followed = spec.early_stopping().metric();
  checks.Require(followed != v1::PER_CLASS, "early_stopping.metric",
                 "per_class is not one number; use f1");
  if (followed > v1::LOSS && !HasMetric(spec, followed)) spec.add_metrics(followed);

  std::set<int> seen;
  for (const int metric : spec.metrics()) {
    const char* field = metric == followed ? "early_stopping.metric" : "metrics";
    const std::string name = MetricName(metric);
    checks.Require(seen.insert(metric).second, "metrics", name, " is listed twice");
    // What a model with its own loss predicts is known only from its graph.
    if (metric <= v1::LOSS || spec.loss() == v1::MODEL) continue;
    if (IsRegressionMetric(metric)) {
      checks.Require(spec.loss() == v1::MSE, field, name,
                     " is for `loss: mse`; for classes, use accuracy, f1, auc or per_class");
    } else {
      checks.Require(spec.loss() != v1::MSE, field, name,
                     " is for classes; with `loss: mse`, use mae or rmse");
    }
    checks.Require(metric != v1::TOP5 || spec.loss() == v1::CROSS_ENTROPY, field,
                   "top5 needs `loss: cross_entropy`");
  }
}

void CheckLossOptions(const v1::JobSpec& spec, FieldChecks& checks) {
  const v1::LossOptions& options = spec.loss_options();
  if (options.ByteSizeLong() == 0) return;
  checks.Require(spec.loss() == v1::CROSS_ENTROPY || spec.loss() == v1::BINARY_CROSS_ENTROPY,
                 "loss_options", "are for cross_entropy and binary_cross_entropy",
                 spec.loss() == v1::MODEL ? ", and this model computes its own loss" : "");
  const bool is_binary = spec.loss() == v1::BINARY_CROSS_ENTROPY;
  checks.Require(!is_binary || !options.has_label_smoothing(), "loss_options.label_smoothing",
                 "needs `loss: cross_entropy`");
  checks.BelowOne("loss_options.label_smoothing", options.label_smoothing());

  constexpr const char* kWeights = "loss_options.class_weights";
  const auto& weights = options.class_weights();
  checks.Require(!is_binary || weights.empty(), kWeights,
                 "need `loss: cross_entropy`; use positive_weight");
  for (const double weight : weights) checks.Coefficient(kWeights, weight);
  checks.Require(weights.empty() || std::ranges::max(weights) > 0, kWeights, "are all 0");

  if (options.has_positive_weight()) {
    constexpr const char* kField = "loss_options.positive_weight";
    checks.Require(is_binary, kField, "needs `loss: binary_cross_entropy`; use class_weights");
    checks.Require(options.positive_weight() > 0, kField, options.positive_weight(),
                   " must be above 0");
    checks.Coefficient(kField, options.positive_weight());
  }
  if (!options.balanced()) return;
  const char* stated = is_binary ? "positive_weight" : "class_weights";
  checks.Require(weights.empty() && !options.has_positive_weight(), "loss_options.balanced",
                 "cannot be used with ", stated, "; remove one of them");
  checks.Require(!spec.data().has_private_(), "loss_options.balanced",
                 "would need every site's count of each class; set ", stated);
}

}  // namespace muster
