#include "worker/model/trial.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include <ATen/ops/arange.h>

#include "common/base/status.h"
#include "worker/base/catch_errors.h"
#include "worker/model/executor/node_call.h"
#include "worker/model/graph/evaluation_mode.h"

namespace muster {
namespace {

// A layer that starts at zero would hide all that happens before it.
at::Tensor WithoutZeroStart(const at::Tensor& weight) {
  if (weight.numel() == 0 || weight.any().item<bool>()) return weight;
  const double inputs = weight.dim() < 2 ? 100 : static_cast<double>(weight[0].numel());
  return at::arange(weight.numel(), at::kDouble)
      .square_()
      .sin_()
      .div_(std::sqrt(inputs))
      .to(weight.scalar_type())
      .view(weight.sizes());
}

// A permutation stays one, so that mixing rows by it shows.
void MakeConstant(const Node& node, const c10::IValue& drawn) {
  if (!drawn.isTensor() || node.op == "randperm") return;
  const at::Tensor& values = drawn.toTensor();
  if (node.op.starts_with("bernoulli")) {
    values.fill_(1);
  } else {
    values.fill_(values.is_floating_point() ? 0.5 : node.Number("low").value_or(0));
  }
}

}  // namespace

// Takes several sets of inputs through the graph together, so that each weight is read once.
class Trial::Runs {
 public:
  Runs(const Trial& trial, std::span<const Inputs> runs, const RunOptions& options)
      : trial_(trial),
        options_(options),
        graph_(trial.graph_),
        frames_(runs.size(), std::vector<c10::IValue>(graph_.values.size())),
        statuses_(runs.size()) {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      for (const int value : graph_.nodes[index].Results()) last_uses_[value] = index;
      for (const int value : graph_.nodes[index].Reads()) {
        last_uses_[value] = index;
        if (graph_.IsTensor(value) && graph_.values[value].shape.size() > 1) head_ = index;
      }
    }
    for (const int value : graph_.outputs) last_uses_.erase(value);
    for (size_t run = 0; run < runs.size(); ++run) {
      for (size_t index = 0; index < graph_.inputs.size(); ++index) {
        const int value = graph_.inputs[index].value;
        frames_[run][value] = runs[run][index].to(graph_.values[value].type.value_or(at::kFloat),
                                                  /*non_blocking=*/false, /*copy=*/true);
      }
    }
  }

  absl::StatusOr<std::vector<Outputs>> Finish() {
    for (int index = 0; index < head_; ++index) {
      MUSTER_RETURN_IF_ERROR(LoadWeightsOf(index));
      for (size_t run = 0; run < frames_.size(); ++run) Call(index, run);
    }
    // From the last matrix on, the runs take turns, since logits can be far larger than the rest.
    for (int index = head_; index < std::ssize(graph_.nodes); ++index) {
      MUSTER_RETURN_IF_ERROR(LoadWeightsOf(index));
    }
    std::vector<Outputs> results;
    for (size_t run = 0; run < frames_.size(); ++run) {
      for (int index = head_; index < std::ssize(graph_.nodes); ++index) Call(index, run);
      std::vector<c10::IValue> outputs;
      outputs.reserve(graph_.outputs.size());
      for (const int value : graph_.outputs) outputs.push_back(frames_[run][value]);
      results.push_back(statuses_[run].ok() ? Outputs(outputs) : statuses_[run]);
      frames_[run].clear();
    }
    return results;
  }

 private:
  absl::Status LoadWeightsOf(int node) {
    for (const int value : graph_.nodes[node].Reads()) {
      if (!graph_.IsTensor(value) || !loaded_.insert(value).second) continue;
      const GraphTensor& tensor = graph_.tensors[value];
      at::Tensor data = tensor.constant;
      if (tensor.in_state_dict) {
        MUSTER_ASSIGN_OR_RETURN(data, trial_.read_weight_(tensor));
      }
      if (tensor.role == TensorRole::kTrained) data = WithoutZeroStart(data);
      for (auto& frame : frames_) {
        frame[value] = tensor.role == TensorRole::kBuffer ? data.clone() : data;
      }
    }
    return absl::OkStatus();
  }

  void Call(int index, size_t run) {
    const Node& node = graph_.nodes[index];
    std::vector<c10::IValue>& frame = frames_[run];
    const auto compute = [&] {
      if (node.UsesBatchStatistics()) {
        // It has no running statistics to fall back on.
        frame[node.Results().at(0)] = frame[node.Reads().at(0)].toTensor().clone();
        return;
      }
      NodeCall(graph_, &node, options_).Run(frame, /*with_gradient=*/false, {});
      if (!node.DrawsRandomNumbers()) return;
      for (const int value : node.Results()) MakeConstant(node, frame[value]);
    };
    if (statuses_[run].ok()) {
      statuses_[run] = CatchErrors([&] {
        BlameModel([&] { return node.Place(); }, compute);
        return absl::OkStatus();
      });
    }
    for (const std::vector<int>& values : {node.Reads(), node.Results()}) {
      for (const int value : values) {
        const auto last = last_uses_.find(value);
        if (last != last_uses_.end() && last->second == index) frame[value] = {};
      }
    }
  }

  const Trial& trial_;
  RunOptions options_;
  const Graph& graph_;
  std::vector<std::vector<c10::IValue>> frames_;
  std::vector<absl::Status> statuses_;
  std::map<int, int> last_uses_;
  std::set<int> loaded_;
  // The last node that reads a matrix of weights.
  int head_ = 0;
};

Trial::Trial(Graph graph, ReadWeight read_weight)
    : graph_(std::move(graph)), read_weight_(std::move(read_weight)) {
  SwitchToEvaluation(graph_);
  graph_.outputs.resize(std::min<size_t>(graph_.outputs.size(), 2));
}

Trial Trial::InFloat32() const {
  const auto widened = [](const at::Tensor& tensor) {
    const bool narrow = tensor.defined() && at::isReducedFloatingType(tensor.scalar_type());
    return narrow ? tensor.to(at::kFloat) : tensor;
  };
  Graph graph = graph_;
  for (GraphTensor& tensor : graph.tensors) tensor.constant = widened(tensor.constant);
  for (ValueInfo& value : graph.values) {
    if (value.type && at::isReducedFloatingType(*value.type)) value.type = at::kFloat;
  }
  for (Node& node : graph.nodes) {
    node.region.autocast.reset();
    Argument* type = node.Find("dtype");
    if (type != nullptr && type->constant.isInt() &&
        at::isReducedFloatingType(type->constant.toScalarType())) {
      type->constant = at::kFloat;
    }
  }
  return {std::move(graph),
          [=, read = read_weight_](const GraphTensor& tensor) -> absl::StatusOr<at::Tensor> {
            MUSTER_ASSIGN_OR_RETURN(const at::Tensor weight, read(tensor));
            return widened(weight);
          }};
}

absl::StatusOr<std::vector<Trial::Outputs>> Trial::Run(
    std::span<const Inputs> runs, const std::vector<int64_t>* joined_lengths) const {
  const EagerMode eager;
  return Runs(*this, runs, {.joined_lengths = joined_lengths}).Finish();
}

}  // namespace muster
