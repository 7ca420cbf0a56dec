#include "worker/model/metric_plan.h"

#include <c10/util/accumulate.h>

#include "common/base/status.h"
#include "common/spec/metrics_spec.h"

namespace muster {
namespace {

// The scores of all classes travel in every report on a validation.
constexpr int64_t kMaxClassesListed = 1000;
// The AUC needs all scores at once, as floats.
constexpr int64_t kMaxScoresKept = int64_t{1} << 28;

// For a built-in loss, whose labels are the data's last field.
void DescribeOutput(const v1::JobSpec& spec, const Model& model, const JobData& data,
                    MetricPlan& plan) {
  const Field& labels = data.train->fields().back();
  if (spec.loss() != v1::CROSS_ENTROPY) {
    plan.kind = spec.loss() == v1::MSE ? PredictionKind::kValues : PredictionKind::kBinary;
    const int positions = labels.padding ? 1 : 0;
    plan.width = c10::multiply_integers(labels.shape.begin() + positions, labels.shape.end());
    return;
  }
  plan.kind = PredictionKind::kClasses;
  plan.width = data.preprocessing.outputs();
  if (!model.archive) return;
  const std::vector<Extent>& output = model.needs.output;
  const auto allows = [](int64_t size, const Extent& extent) {
    return size >= extent.least && size <= extent.most;
  };
  const bool classes_are_last =
      std::ranges::equal(labels.shape, std::span(output).first(output.size() - 1), allows);
  plan.width = (classes_are_last ? output.back() : output.front()).least;
}

absl::Status DescribeComparison(const Graph& graph, const Comparison& comparison,
                                MetricPlan& plan) {
  plan.kind = comparison.kind;
  const std::vector<Extent>& shape = graph.values[comparison.predictions].shape;
  if (plan.kind == PredictionKind::kClasses) {
    if (shape.size() < 2 || !shape[1].fixed()) return Invalid("the model's classes are not fixed");
    plan.width = shape[1].least;
    return absl::OkStatus();
  }
  for (size_t last = shape.size(); last > 1 && shape[last - 1].fixed(); --last) {
    plan.width *= shape[last - 1].least;
  }
  return absl::OkStatus();
}

absl::Status CheckFits(const MetricPlan& plan, const Dataset* scored) {
  for (const int metric : plan.metrics) {
    if (IsRegressionMetric(metric) != (plan.kind == PredictionKind::kValues)) {
      return Invalid(MetricName(metric), " does not fit a model that predicts ",
                     plan.kind == PredictionKind::kValues ? "quantities; use mae or rmse"
                                                          : "classes; use accuracy, f1 or auc");
    }
  }
  if (plan.Has(v1::TOP5) && plan.kind != PredictionKind::kClasses) {
    return Invalid("top5 needs a logit for each class");
  }
  if (plan.Has(v1::PER_CLASS) && plan.classes() > kMaxClassesListed) {
    return Invalid("per_class would list ", plan.classes(), " classes, and the limit is ",
                   kMaxClassesListed, "; use f1");
  }
  if (!plan.Has(v1::AUC) || scored == nullptr) return absl::OkStatus();
  const int64_t labels = c10::multiply_integers(scored->fields().back().shape);
  const double scores = static_cast<double>(scored->rows()) * static_cast<double>(labels) *
                        static_cast<double>(plan.kind == PredictionKind::kClasses ? plan.width : 1);
  if (scores <= kMaxScoresKept) return absl::OkStatus();
  return Invalid("auc would keep ", scores, " scores, and the limit is ", kMaxScoresKept,
                 "; validate on fewer rows");
}

}  // namespace

absl::StatusOr<MetricPlan> PlanMetrics(const v1::JobSpec& spec, const Model& model,
                                       const JobData& data, const Dataset* scored) {
  MetricPlan plan{.comparison = model.comparison,
                  .label = data.preprocessing.label(),
                  .labels_are_tokens = data.labels_are_tokens};
  for (const int metric : spec.metrics()) {
    if (metric > v1::LOSS) plan.metrics.insert(metric);
  }
  if (spec.loss() != v1::MODEL) {
    DescribeOutput(spec, model, data, plan);
    if (plan.kind != PredictionKind::kValues) plan.metrics.insert(v1::ACCURACY);
  } else if (model.comparison) {
    MUSTER_RETURN_IF_ERROR(
        At("metrics", DescribeComparison(model.evaluation, *model.comparison, plan)));
  }
  MUSTER_RETURN_IF_ERROR(At("metrics", CheckFits(plan, scored)));
  return plan;
}

}  // namespace muster
