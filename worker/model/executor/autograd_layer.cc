#include <algorithm>
#include <map>

#include <torch/csrc/autograd/autograd.h>

#include "common/base/random.h"
#include "worker/base/catch_errors.h"
#include "worker/model/executor/layer_runner.h"
#include "worker/model/executor/node_call.h"

namespace muster {
namespace {

bool HasGradient(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() && value.toTensor().requires_grad();
}

// Runs any layer through ATen's dispatcher, and lets autograd differentiate it.
class AutogradLayer final : public LayerRunner {
 public:
  AutogradLayer(const Graph& graph, const Layer& layer, std::span<Value> values,
                std::span<c10::IValue> frame, const RunOptions& options)
      : nodes_(Part(std::span(graph.nodes), layer.nodes)),
        layer_(layer),
        values_(values),
        frame_(frame),
        options_(options),
        dying_(nodes_.size()) {
    std::map<int, size_t> last_uses;
    for (const Node& node : nodes_) {
      for (const int value : node.Reads()) last_uses[value] = calls_.size();
      for (const int value : node.Results()) last_uses[value] = calls_.size();
      BlameModel([&] { return node.Place(); }, [&] { calls_.emplace_back(graph, &node, options); });
    }
    for (const int value : layer.outputs) last_uses.erase(value);
    for (const auto& [value, node] : last_uses) dying_[node].push_back(value);
  }

  void Forward(const RandomKey& random_key) override {
    const EagerMode eager;
    random_key_ = random_key;
    if (options_.recompute) {
      for (const int value : layer_.changed_inputs) {
        if (values_[value].data.isTensor()) unchanged_[value] = values_[value].tensor().clone();
      }
    }
    // With autograd even if it will be recomputed, so that both runs take the same kernels.
    Run(/*again=*/false);
    for (const int index : layer_.outputs) {
      const c10::IValue result = std::exchange(frame_[index], {});
      const bool is_tensor = result.isTensor() && result.toTensor().defined();
      values_[index].wants_gradient = HasGradient(result);
      values_[index].data = is_tensor ? result.toTensor().variable_data() : result;
    }
    if (!options_.recompute) return;
    roots_.clear();
    leaves_.clear();
  }

  void Backward() override {
    const EagerMode eager;
    const auto has_gradient = [&](int value) { return values_[value].has_gradient; };
    if (options_.recompute && std::ranges::any_of(layer_.outputs, has_gradient)) {
      const EagerMode forward;
      Run(/*again=*/true);
      for (const int value : layer_.outputs) frame_[value] = {};
    }
    std::vector<at::Tensor> roots;
    std::vector<at::Tensor> gradients;
    for (auto& [value, root] : std::exchange(roots_, {})) {
      if (!has_gradient(value)) continue;
      roots.push_back(std::move(root));
      gradients.push_back(values_[value].gradient);
    }
    for (const int value : layer_.outputs) {
      values_[value].data = {};
      values_[value].ClearGradient();
    }
    unchanged_.clear();
    if (!roots.empty()) Differentiate(roots, gradients);
    leaves_.clear();
  }

 private:
  struct Tracked {
    int value;
    at::Tensor tensor;
  };

  // Leaves the layer's outputs in the frame.
  void Run(bool again) {
    for (const int index : layer_.inputs) {
      const Value& value = values_[index];
      if (again && unchanged_.contains(index)) {
        frame_[index] = unchanged_[index];
      } else if (value.wants_gradient) {
        leaves_.push_back({index, value.tensor().variable_data().set_requires_grad(true)});
        frame_[index] = leaves_.back().tensor;
      } else {
        frame_[index] = value.data;
      }
    }
    size_t node = 0;
    BlameModel([&] { return nodes_[node].Place(); },
               [&] {
                 for (; node < calls_.size(); ++node) {
                   Random seed(RandomUse::kNode, {random_key_.seed, layer_.nodes.begin + node});
                   calls_[node].Run(frame_, options_.training,
                                    {seed.Next(), random_key_.first_row});
                   if (options_.observer != nullptr && again == options_.recompute)
                     Show(nodes_[node]);
                   for (const int value : dying_[node]) frame_[value] = {};
                 }
               });
    for (const int value : layer_.outputs) {
      if (HasGradient(frame_[value])) roots_.push_back({value, frame_[value].toTensor()});
    }
  }

  void Show(const Node& node) const {
    const int input = options_.observer->WatchedInput(node);
    if (input == kNoValue || !HasGradient(frame_[node.Results().front()])) return;
    const at::Tensor& result = frame_[node.Results().front()].toTensor();
    // If a view is changed in place, its gradient goes straight to its base.
    const at::Tensor hooked(result.is_view() ? result._base() : result);
    hooked.register_hook(
        options_.observer->Observe(node, frame_[input].toTensor().variable_data()));
  }

  void Differentiate(const std::vector<at::Tensor>& roots,
                     const std::vector<at::Tensor>& of_roots) {
    std::vector<at::Tensor> leaves;
    leaves.reserve(leaves_.size());
    for (const Tracked& leaf : leaves_) leaves.push_back(leaf.tensor);
    std::vector<at::Tensor> gradients;
    BlameModel([&] { return "the backward pass from " + nodes_.back().Place(); },
               [&] {
                 gradients = torch::autograd::grad(roots, leaves, of_roots, /*retain_graph=*/false,
                                                   /*create_graph=*/false, /*allow_unused=*/true);
               });
    for (size_t index = 0; index < leaves_.size(); ++index) {
      if (gradients[index].defined()) values_[leaves_[index].value].AddGradient(gradients[index]);
    }
  }

  std::span<const Node> nodes_;
  const Layer& layer_;
  std::span<Value> values_;
  std::span<c10::IValue> frame_;
  RunOptions options_;
  std::vector<NodeCall> calls_;
  // For each node, the values that no later one needs. Freeing them keeps memory as low as eager's.
  std::vector<std::vector<int>> dying_;

  // From a forward pass to its backward pass.
  RandomKey random_key_;
  std::vector<Tracked> leaves_;
  std::vector<Tracked> roots_;
  // For recomputing, which must neither see nor repeat the changes to buffers.
  std::map<int, at::Tensor> unchanged_;
};

}  // namespace

std::unique_ptr<LayerRunner> MakeAutogradLayer(const Graph& graph, const Layer& layer,
                                               std::span<Value> values,
                                               std::span<c10::IValue> frame,
                                               const RunOptions& options) {
  return std::make_unique<AutogradLayer>(graph, layer, values, frame, options);
}

}  // namespace muster
