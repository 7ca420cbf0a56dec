#include <algorithm>
#include <numeric>

#include <ATen/Parallel.h>
#include <ATen/core/Reduction.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/scalar_tensor.h>
#include <torch/csrc/autograd/custom_function.h>

#include "worker/kernels/cpu_kernels.h"
#include "worker/model/executor/boxed_call.h"

namespace muster {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr int64_t kElementsPerTask = 1 << 15;

// The forward pass leaves the whole gradient but for a factor, in one pass and with one
// exponential.
struct MeanCrossEntropy : torch::autograd::Function<MeanCrossEntropy> {
  // NOLINTNEXTLINE(readability-identifier-naming): autograd's name.
  static at::Tensor forward(AutogradContext* context, const at::Tensor& logits,
                            const at::Tensor& labels, int64_t ignored) {
    const int64_t width = logits.size(1);
    const std::span classes(labels.const_data_ptr<int64_t>(), labels.numel());
    for (const int64_t label : classes) {
      TORCH_CHECK_INDEX(label == ignored || (label >= 0 && label < width), "the label ", label,
                        " is not one of the ", width, " classes");
    }
    const at::Tensor gradient = at::empty_like(logits);
    std::vector<double> losses(classes.size());
    at::parallel_for(0, logits.size(0), kElementsPerTask / width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const float* scores = logits.const_data_ptr<float>() + row * width;
        float* shares = gradient.mutable_data_ptr<float>() + row * width;
        if (classes[row] == ignored) {
          std::fill_n(shares, width, 0);
          continue;
        }
        losses[row] = kernels::Softmax(scores, shares, width) - scores[classes[row]];
        shares[classes[row]] -= 1;
      }
    });
    const auto count =
        static_cast<double>(std::ssize(classes) - std::ranges::count(classes, ignored));
    context->saved_data["gradient"] = gradient;
    context->saved_data["count"] = count;
    return at::scalar_tensor(std::accumulate(losses.begin(), losses.end(), 0.0) / count,
                             at::kFloat);
  }

  // NOLINTNEXTLINE(readability-identifier-naming): autograd's name.
  static variable_list backward(AutogradContext* context, const variable_list& of_loss) {
    const at::Tensor gradient = std::exchange(context->saved_data["gradient"], {}).toTensor();
    // Where the model returns this loss and its count, the factor is 1.
    const double factor =
        of_loss[0].item<double>() / std::max(context->saved_data["count"].toDouble(), 1.0);
    return {factor == 1 ? gradient : gradient.mul_(factor), {}, {}};
  }
};

BoxedCall CrossEntropyCall(int64_t ignored, BoxedCall call) {
  return [ignored, call = std::move(call)](std::vector<c10::IValue>& stack) {
    const at::Tensor& logits = stack[0].toTensor();
    const at::Tensor& labels = stack[1].toTensor();
    if (logits.dim() != 2 || logits.numel() == 0 || logits.scalar_type() != at::kFloat ||
        labels.scalar_type() != at::kLong || labels.sizes() != logits.sizes().slice(0, 1)) {
      return call(stack);
    }
    stack = {MeanCrossEntropy::apply(logits.contiguous(), labels.contiguous(), ignored)};
  };
}

}  // namespace

BoxedCall WithCpuShortcut(const Graph& graph, const Node& node, BoxedCall call) {
  if (node.op == "cross_entropy_loss" && node.Find("weight")->is_none() &&
      node.Number("reduction") == at::Reduction::Mean && node.Number("label_smoothing") == 0) {
    if (const std::optional<double> ignored = node.Number("ignore_index")) {
      return CrossEntropyCall(static_cast<int64_t>(*ignored), std::move(call));
    }
  }
  // A parameter's sparse gradient is added straight into its rows of the flat buffer.
  if (node.op == "embedding" && node.Number("scale_grad_by_freq") == 0 &&
      node.arguments[0].kind == Argument::Kind::kValue && graph.IsTensor(node.arguments[0].value)) {
    return [sparse = node.Find("sparse") - node.arguments.data(),
            call = std::move(call)](std::vector<c10::IValue>& stack) {
      stack[sparse] = true;
      call(stack);
    };
  }
  return call;
}

}  // namespace muster
