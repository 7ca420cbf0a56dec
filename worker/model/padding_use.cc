#include "worker/model/padding_use.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include "common/base/status.h"
#include "worker/data/batch.h"
#include "worker/model/executor/boxed_call.h"

namespace muster {
namespace {

constexpr int64_t kShortRow = 6;
constexpr int64_t kPaddingToTry = 10;
// The most positions in a pass of rows that lie end to end.
constexpr int64_t kLongestJoined = 1 << 14;
// The share of a float32 result by which other shapes may change it, through other kernels.
constexpr double kShapeNoise = 1e-4;
// Padding that leaks into a result does so by its amount about as much as by its values.
constexpr double kShareOfValues = 1e-3;

bool IsLabels(const InputNeed& input) {
  return input.kind == InputKind::kInteger && input.entries == 0 &&
         (input.ignore_index || input.name == "labels");
}

at::Tensor PaddedTo(const at::Tensor& row, const Padding& padding, int64_t length) {
  std::vector<int64_t> shape = row.sizes().vec();
  shape[1] = length - shape[1];
  return at::cat({row, padding.counts ? at::arange(row.size(1), length, row.options()).view(shape)
                                      : row.new_full(shape, padding.value)},
                 1);
}

// `extra` is added to the length of each field that has padding. Unless `padded`, the row keeps
// its own length.
Trial::Inputs ShortRow(const Model& model, const Dataset& dataset, int64_t row, bool padded,
                       int64_t extra = 0) {
  Batch batch(&dataset, at::kCPU);
  batch.Gather({&row, 1});
  Trial::Inputs inputs;
  for (size_t index = 0; index < model.needs.inputs.size(); ++index) {
    at::Tensor& input = inputs.emplace_back(batch.Deliver()[index]);
    const std::optional<Padding>& padding = dataset.fields()[index].padding;
    if (!padding) continue;
    const InputNeed& need = model.needs.inputs[index];
    const int64_t most = need.shape.front().most;
    const int64_t room = std::max(std::min(kShortRow, most - 1), padding->least);
    const int64_t end = dataset.Length(index, row);
    input = input.slice(1, std::max<int64_t>(end - room, 0), end);
    if (padding->counts) input = input.sub(input.min());
    if (IsLabels(need)) input = input.masked_fill(input.eq(padding->value), padding->value != 1);
    input =
        PaddedTo(input, *padding,
                 std::max(padded ? std::min(room + extra, most) : input.size(1), padding->least));
  }
  return inputs;
}

// What a row adds to the job's result: its output at the positions of `like`, or else the sum of
// its losses and their count.
at::Tensor ResultOf(const std::vector<c10::IValue>& outputs, const std::vector<c10::IValue>& like,
                    bool returns_loss) {
  if (returns_loss) {
    const double count = outputs.size() > 1 ? NumberIn(outputs[1]) : 1;
    return at::tensor({NumberIn(outputs[0]) * count, count}, at::kDouble);
  }
  at::Tensor output = outputs[0].toTensor();
  for (int64_t dimension = 1; dimension < output.dim(); ++dimension) {
    output = output.slice(dimension, 0, like[0].toTensor().size(dimension));
  }
  return output.to(at::kDouble);
}

double Distance(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() ? a.sub(b).abs().max().item<double>() : INFINITY;
}

bool IsClose(const at::Tensor& a, const at::Tensor& b) {
  return Distance(a, b) <= kShapeNoise * a.abs().max().item<double>();
}

// Gives the tokens, or the measurements, at some positions other values.
void Disturb(const InputNeed& need, const at::Tensor& positions) {
  if (IsLabels(need) || need.name.ends_with("mask") || need.name == "position_ids") return;
  if (need.kind == InputKind::kFloating) positions.add_(1);
  if (need.kind == InputKind::kInteger) positions.eq_(0);
}

absl::StatusOr<bool> IgnoresPadding(const Model& model, const Trial& trial, const Dataset& dataset,
                                    bool returns_loss) {
  std::vector<Trial::Inputs> runs = {ShortRow(model, dataset, 0, /*padded=*/false),
                                     ShortRow(model, dataset, 0, /*padded=*/true, kPaddingToTry),
                                     ShortRow(model, dataset, 0, /*padded=*/true, kPaddingToTry)};
  for (size_t index = 0; index < runs[0].size(); ++index) {
    if (!dataset.fields()[index].padding) continue;
    Disturb(model.needs.inputs[index], runs[2][index].slice(1, runs[0][index].size(1)));
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Trial::Outputs> results, trial.Run(runs));
  if (!std::ranges::all_of(results, &Trial::Outputs::ok)) return false;
  const auto result = [&](size_t run) {
    return ResultOf(*results[run], *results[0], returns_loss);
  };
  // Other values matter even to a sound model if it knows padding by its value.
  const double by_values = Distance(result(1), result(2));
  return IsClose(result(0), result(1)) &&
         (by_values == 0 || Distance(result(0), result(1)) <= kShareOfValues * by_values);
}

// Returns the field of the labels, unless the graph or the data rule out laying rows end to end.
std::optional<size_t> LabelsToJoin(const Model& model, const Dataset& dataset) {
  const std::vector<InputNeed>& inputs = model.needs.inputs;
  const Graph& graph = model.training;
  const auto attends_beyond_row = [](const Node& node) {
    return node.op == "scaled_dot_product_attention" && !CanAttendByRow(node);
  };
  // Positions that run on from row to row may change an untrained model's loss too little to show.
  if (std::ranges::count(inputs, "position_ids", &InputNeed::name) == 0 ||
      std::ranges::count_if(inputs, IsLabels) != 1 || graph.outputs.size() < 2 ||
      std::ranges::any_of(graph.nodes, attends_beyond_row)) {
    return std::nullopt;
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Field& field = dataset.fields()[index];
    if (!field.padding || field.padding->least > 1 || field.shape.size() != 1) return std::nullopt;
    for (int64_t row = 0; row < dataset.rows() && index > 0; ++row) {
      if (dataset.Length(index, row) != dataset.Length(0, row)) return std::nullopt;
    }
  }
  return std::ranges::find_if(inputs, IsLabels) - inputs.begin();
}

// Two rows must give the sum of their results, and the first must not reach the second at all.
absl::StatusOr<bool> KeepsJoinedRowsApart(const Model& model, const Trial& trial,
                                          const Dataset& dataset, size_t labels) {
  const std::vector<Trial::Inputs> apart = {
      ShortRow(model, dataset, 0, /*padded=*/false),
      ShortRow(model, dataset, dataset.rows() - 1, /*padded=*/false)};
  const std::vector<int64_t> lengths = {apart[0][0].size(1), apart[1][0].size(1)};
  if (std::ranges::min(lengths) < 2) return false;
  const double ignored = dataset.fields()[labels].padding.value_or(Padding()).value;
  std::vector<Trial::Inputs> joined(3);
  for (size_t index = 0; index < apart[0].size(); ++index) {
    for (Trial::Inputs& run : joined) run.push_back(at::cat({apart[0][index], apart[1][index]}, 1));
    Disturb(model.needs.inputs[index], joined[2][index].slice(1, 0, lengths[0]));
  }
  for (const int64_t first : {int64_t{0}, lengths[0]}) joined[0][labels][0][first].fill_(ignored);
  for (const int run : {1, 2}) joined[run][labels].slice(1, 0, lengths[0] + 1).fill_(ignored);

  MUSTER_ASSIGN_OR_RETURN(std::vector<Trial::Outputs> results, trial.Run(apart));
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Trial::Outputs> more, trial.Run(joined, &lengths));
  results.insert(results.end(), more.begin(), more.end());
  if (!std::ranges::all_of(results, &Trial::Outputs::ok)) return false;
  const auto result = [&](size_t run) {
    return ResultOf(*results[run], {}, /*returns_loss=*/true);
  };
  return IsClose(result(0).add(result(1)), result(2)) && Distance(result(3), result(4)) == 0;
}

// Returns the greatest length up to which the model takes every one.
int64_t LongestJoined(const Model& model) {
  int64_t most = kLongestJoined;
  for (const InputNeed& input : model.needs.inputs) most = std::min(most, input.shape.front().most);
  for (int64_t length = 2; length <= most && !model.training.guards.empty(); ++length) {
    const std::vector shapes(model.needs.inputs.size(), std::vector<int64_t>{1, length});
    if (!model.training.CheckShapes(shapes).ok()) return length - 1;
  }
  return most;
}

}  // namespace

Trial::Inputs ShortRows(const Model& model, const Dataset& dataset, std::span<const int64_t> rows) {
  std::vector<std::vector<at::Tensor>> parts(model.needs.inputs.size());
  for (const int64_t row : rows) {
    const Trial::Inputs one = ShortRow(model, dataset, row, /*padded=*/true);
    for (size_t index = 0; index < parts.size(); ++index) parts[index].push_back(one[index]);
  }
  Trial::Inputs inputs;
  for (const std::vector<at::Tensor>& of_input : parts) inputs.push_back(at::cat(of_input));
  return inputs;
}

absl::StatusOr<PaddingUse> FindPaddingUse(const Model& model, const Dataset& dataset,
                                          bool returns_loss) {
  PaddingUse use;
  // A trial has no batch statistics, and keeps no buffer.
  const Graph& graph = model.training;
  if (std::ranges::any_of(graph.nodes, &Node::UsesBatchStatistics) ||
      std::ranges::count(graph.tensors, TensorRole::kBuffer, &GraphTensor::role) > 0) {
    return use;
  }
  const Trial trial = model.trial->InFloat32();
  MUSTER_ASSIGN_OR_RETURN(use.ignores_padding, IgnoresPadding(model, trial, dataset, returns_loss));
  if (!use.ignores_padding || !returns_loss) return use;
  const std::optional<size_t> labels = LabelsToJoin(model, dataset);
  if (!labels) return use;
  MUSTER_ASSIGN_OR_RETURN(const bool joins, KeepsJoinedRowsApart(model, trial, dataset, *labels));
  if (joins)
    use = {.ignores_padding = true, .longest_joined = LongestJoined(model), .labels = *labels};
  return use;
}

}  // namespace muster
