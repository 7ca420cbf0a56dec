#include "worker/model/class_weights.h"

#include <numeric>
#include <vector>

#include <c10/util/accumulate.h>

#include "common/base/status.h"
#include "worker/data/model_needs.h"

namespace muster {
namespace {

// Calls `visit` with each of the last field's values, and its place within its row.
template <typename Value, typename Visit>
absl::Status VisitLabels(const Dataset& dataset, const Visit& visit) {
  constexpr int64_t kValuesAtOnce = 1 << 16;
  const size_t index = dataset.fields().size() - 1;
  const Field& field = dataset.fields().back();
  const int64_t width = c10::multiply_integers(field.shape);
  const int64_t most = field.padding ? 1 : std::max<int64_t>(kValuesAtOnce / width, 1);
  std::vector<Value> values(most * width);
  std::vector<int64_t> rows;
  for (int64_t first = 0; first < dataset.rows(); first += most) {
    rows.resize(std::min(most, dataset.rows() - first));
    std::iota(rows.begin(), rows.end(), first);
    dataset.Gather(index, rows, values.data());
    const int64_t count = field.padding ? width / field.shape[0] * dataset.Length(index, first)
                                        : width * std::ssize(rows);
    for (int64_t at = 0; at < count; ++at) visit(values[at], at % width);
  }
  return dataset.CheckUnchanged({});
}

// As scikit-learn's "balanced". A class without training rows gets 1, which is the rows' mean.
absl::StatusOr<std::vector<double>> BalanceClasses(const Dataset& dataset, int64_t classes) {
  std::vector<double> counts(classes);
  MUSTER_RETURN_IF_ERROR(VisitLabels<int64_t>(dataset, [&](int64_t label, int64_t /*place*/) {
    if (label >= 0 && label < classes) ++counts[label];
  }));
  const double mean = std::reduce(counts.begin(), counts.end()) /
                      static_cast<double>(classes - std::ranges::count(counts, 0));
  for (double& count : counts) count = count == 0 ? 1 : mean / count;
  return counts;
}

// For each output, its negative labels over its positive ones.
absl::StatusOr<std::vector<double>> BalanceOutputs(const Dataset& dataset) {
  if (dataset.fields().back().padding) {
    return Invalid("needs equally many labels in each row; set positive_weight");
  }
  std::vector<double> positives(c10::multiply_integers(dataset.fields().back().shape));
  MUSTER_RETURN_IF_ERROR(
      VisitLabels<float>(dataset, [&](float label, int64_t place) { positives[place] += label; }));
  const auto rows = static_cast<double>(dataset.rows());
  for (double& count : positives) count = count == 0 || count == rows ? 1 : (rows - count) / count;
  return positives;
}

}  // namespace

absl::Status FitClassWeights(const v1::JobSpec& spec, int64_t classes, JobData& data) {
  const int stated = spec.loss_options().class_weights_size();
  if (stated > 0 && stated != classes) {
    return Invalid("loss_options.class_weights: has ", stated, " weights, but the model has ",
                   classes, " classes; give one for each, in the order of their numbers or names");
  }
  if (!spec.loss_options().balanced()) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const std::vector<double> weights,
                          At("loss_options.balanced", spec.loss() == v1::CROSS_ENTROPY
                                                          ? BalanceClasses(*data.train, classes)
                                                          : BalanceOutputs(*data.train)));
  data.preprocessing.mutable_label()->mutable_weights()->Assign(weights.begin(), weights.end());
  return absl::OkStatus();
}

}  // namespace muster
