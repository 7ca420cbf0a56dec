#include "worker/model/additivity.h"

#include <algorithm>
#include <cmath>

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros_like.h>
#include <c10/util/accumulate.h>

#include "common/base/status.h"
#include "worker/data/batch.h"
#include "worker/model/padding_use.h"

namespace muster {
namespace {

// A small model gets many rows, so that rare classes and masks are among them.
constexpr int64_t kLeastRows = 3;
constexpr int64_t kMostRows = 64;
// Of weights times rows times values in a row.
constexpr double kWorkBudget = 1e9;

// Shares of the largest value. Another number of rows may take other kernels.
constexpr double kLossTolerance = 1e-5;
constexpr double kOutputTolerance = 1e-3;
constexpr double kHalfWidthTolerance = 5e-2;

int64_t RowsToTry(const Model& model, const Dataset& dataset) {
  double weights = 0;
  for (const GraphTensor& tensor : model.training.tensors) {
    weights += static_cast<double>(c10::multiply_integers(tensor.shape));
  }
  const auto values = static_cast<double>(c10::multiply_integers(dataset.fields().front().shape));
  const double affordable =
      std::clamp<double>(kWorkBudget / (weights * values + 1), kLeastRows, kMostRows);
  return std::min({static_cast<int64_t>(affordable), dataset.rows(), model.rows.most});
}

bool ComputesInHalfWidth(const Graph& graph) {
  return std::ranges::any_of(graph.values, [](const ValueInfo& value) {
    return value.type == at::kBFloat16 || value.type == at::kHalf;
  });
}

// The rows at hand may all have equally many labels, though others have not.
void IgnoreSomeLabels(const ModelNeeds& needs, Trial::Inputs& inputs) {
  int64_t row = 0;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (needs.inputs[index].classes == 0) continue;
    const at::Tensor labels = inputs[index][row++ % inputs[index].size(0)].view(-1);
    labels.slice(0, labels.numel() / 2).fill_(kIgnoredLabel);
  }
}

Trial::Inputs PickRows(const Model& model, const Dataset& dataset, int64_t count,
                       int64_t shift = 0) {
  std::vector<int64_t> rows(count);
  const int64_t stride = dataset.rows() / count;
  // An uneven stride keeps a pattern in the rows from hiding.
  for (int64_t index = 0; index < count; ++index) {
    rows[index] = ((index * stride) + (index * index % stride) + shift) % dataset.rows();
  }
  if (dataset.has_unequal_rows()) return ShortRows(model, dataset, rows);
  Batch batch(&dataset, at::kCPU);
  batch.Gather(rows);
  const std::span<const at::Tensor> fields = batch.Deliver();
  return {fields.begin(), fields.begin() + std::ssize(model.needs.inputs)};
}

// The sum of the losses, and their count.
std::pair<double, double> Total(std::span<const c10::IValue> outputs, int64_t rows) {
  const double count = outputs.size() > 1 ? NumberIn(outputs[1]) : static_cast<double>(rows);
  return {count == 0 ? 0 : NumberIn(outputs[0]) * count, count};
}

// Returns nothing if these rows cannot tell.
absl::StatusOr<std::optional<bool>> CompareWithParts(const Model& model, bool returns_loss,
                                                     const JobData& data, Trial::Inputs rows) {
  const int64_t count = rows.front().size(0);
  std::vector<Trial::Inputs> runs(3);
  runs[0] = std::move(rows);
  if (returns_loss && data.has_ignored_labels) IgnoreSomeLabels(model.needs, runs[0]);
  const int64_t cut = (count + 2) / 3;
  for (const at::Tensor& input : runs[0]) {
    runs[1].push_back(input.slice(0, 0, cut));
    runs[2].push_back(input.slice(0, cut));
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Trial::Outputs> results, model.trial->Run(runs));
  if (!results[0].ok()) return true;
  if (!results[1].ok() || !results[2].ok()) return false;

  const bool coarse = ComputesInHalfWidth(model.trial->graph());
  if (returns_loss) {
    const auto [whole, whole_count] = Total(*results[0], count);
    const auto [first, first_count] = Total(*results[1], cut);
    const auto [second, second_count] = Total(*results[2], count - cut);
    if (!std::isfinite(whole) || whole_count == 0) return std::nullopt;
    const double tolerance = (coarse ? kHalfWidthTolerance : kLossTolerance) *
                             (std::abs(first) + std::abs(second)) / whole_count;
    const double parts = (first + second) / (first_count + second_count);
    return std::abs(parts - (whole / whole_count)) <= tolerance;
  }
  const auto output = [&](size_t run) { return results[run]->front().toTensor().to(at::kFloat); };
  const at::Tensor whole = output(0);
  if (!whole.isfinite().any().item<bool>()) return std::nullopt;
  const at::Tensor finite = whole.nan_to_num(0, 0, 0);
  const double tolerance =
      (coarse ? kHalfWidthTolerance : kOutputTolerance) * finite.abs().max().item<double>();
  return output(1).sizes().slice(1) == whole.sizes().slice(1) &&
         output(2).sizes().slice(1) == whole.sizes().slice(1) &&
         at::cat({output(1), output(2)}).allclose(whole, 0, tolerance, /*equal_nan=*/true);
}

}  // namespace

absl::StatusOr<bool> CountFitsEachRow(const Model& model, const JobData& data) {
  constexpr int64_t kRowsToTry = 24;
  const int64_t count = std::min(RowsToTry(model, *data.train), kRowsToTry);
  if (count == 0) return true;
  const Trial::Inputs inputs = PickRows(model, *data.train, count);
  // The last run has zeros, which empty a mask that no row at hand does.
  std::vector<Trial::Inputs> runs(count + 1);
  for (const at::Tensor& input : inputs) {
    for (int64_t row = 0; row < count; ++row) runs[row].push_back(input.slice(0, row, row + 1));
    runs.back().push_back(at::zeros_like(runs.front().back()));
  }
  runs.push_back(inputs);
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Trial::Outputs> results, model.trial->Run(runs));
  double sum = 0;
  double size = 0;
  for (int64_t row = 0; row <= count; ++row) {
    if (!results[row].ok()) return true;
    const double loss = NumberIn(results[row]->front());
    const auto [total, own_count] = Total(*results[row], 1);
    if (own_count < 0 || (own_count == 0 && loss != 0 && !std::isnan(loss))) return false;
    if (row == count) break;
    sum += total;
    size += std::abs(total);
  }
  if (!results.back().ok() || !std::isfinite(sum)) return true;
  // A divisor that is kept from zero by a small addend is off by that much.
  const double tolerance =
      ComputesInHalfWidth(model.training) ? kHalfWidthTolerance : kOutputTolerance;
  return std::abs(sum - Total(*results.back(), count).first) <= tolerance * size;
}

absl::StatusOr<bool> AddsUpOverRows(const Model& model, bool returns_loss, const JobData& data) {
  constexpr int kAttempts = 8;
  int64_t count = RowsToTry(model, *data.train);
  if (count < 2) return true;
  // One odd row spoils an attempt, so each takes other rows, and fewer of them.
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    MUSTER_ASSIGN_OR_RETURN(
        const std::optional<bool> answer,
        CompareWithParts(model, returns_loss, data, PickRows(model, *data.train, count, attempt)));
    if (answer) return *answer;
    count = std::min(count, std::max(count / 2, kLeastRows));
  }
  return false;
}

}  // namespace muster
