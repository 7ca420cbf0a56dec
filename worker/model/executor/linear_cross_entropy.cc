#include "worker/model/executor/linear_cross_entropy.h"

#include <algorithm>
#include <numeric>

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/Reduction.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/scalar_tensor.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "worker/base/range.h"
#include "worker/kernels/cpu_kernels.h"
#include "worker/model/executor/float32_products.h"

namespace muster {
namespace {

// Each chunk reads the whole weight, so one with few rows would wait for memory.
constexpr int64_t kLeastRowsInChunk = 128;
constexpr int64_t kLogitsInCpuChunk = 1 << 22;
constexpr int64_t kLogitsInGpuChunk = 1 << 27;

// Both turn float32 logits into the gradient of their summed loss, and return that sum.
at::Tensor ToGradientOnCpu(const at::Tensor& logits, const at::Tensor& labels) {
  const int64_t width = logits.size(1);
  const std::span classes(labels.const_data_ptr<int64_t>(), labels.numel());
  for (const int64_t label : classes) {
    TORCH_CHECK_INDEX(label >= 0 && label < width, "the label ", label, " is not one of the ",
                      width, " classes");
  }
  std::vector<double> losses(classes.size());
  auto* const all = logits.mutable_data_ptr<float>();
  at::parallel_for(0, logits.size(0), (1 << 15) / width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      float* const scores = all + (row * width);
      const double chosen = scores[classes[row]];
      losses[row] = kernels::Softmax(scores, scores, width) - chosen;
      scores[classes[row]] -= 1;
    }
  });
  return at::scalar_tensor(std::reduce(losses.begin(), losses.end()), at::kDouble);
}

at::Tensor ToGradientOnGpu(at::Tensor& logits, const at::Tensor& labels, int64_t ignore_index) {
  const at::Tensor ignored = labels.eq(ignore_index).unsqueeze(1);
  const at::Tensor places = labels.unsqueeze(1).masked_fill(ignored, 0);
  logits = at::_log_softmax(logits, 1, /*half_to_float=*/false);
  const at::Tensor chosen = logits.gather(1, places).masked_fill_(ignored, 0);
  logits.exp_().scatter_(1, places, -1, "add").masked_fill_(ignored, 0);
  return chosen.sum(at::kDouble).neg_();
}

struct LossSettings {
  // Of the products.
  at::ScalarType type;
  bool mean;
  int64_t ignore_index;
  bool leaves_out_ignored;
  // Autograd turns this off within a function.
  bool with_gradient;
};

// The forward pass leaves the whole gradients but for a factor, so no logits are kept or
// recomputed.
struct ChunkedCrossEntropy : torch::autograd::Function<ChunkedCrossEntropy> {
  // NOLINTNEXTLINE(readability-identifier-naming): autograd's name.
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                            const at::Tensor& target, const LossSettings& settings) {
    const auto gradient_for = [&](const at::Tensor& tensor) {
      const bool wanted = settings.with_gradient && tensor.defined() && tensor.requires_grad();
      return wanted ? tensor.new_zeros(tensor.sizes(), at::kFloat) : at::Tensor();
    };
    const at::Tensor of_input = gradient_for(input);
    const at::Tensor of_weight = gradient_for(weight);
    const at::Tensor of_bias = gradient_for(bias.value_or(at::Tensor()));
    const at::Tensor matrix = weight.to(settings.type);
    const at::Tensor offsets = bias ? bias->to(settings.type) : at::Tensor();

    const at::Tensor counts = target.ne(settings.ignore_index);
    const at::Tensor labelled =
        settings.leaves_out_ignored ? counts.nonzero().view(-1) : at::Tensor();
    const int64_t rows = labelled.defined() ? labelled.numel() : target.numel();
    const int64_t most =
        std::max((input.is_cpu() ? kLogitsInCpuChunk : kLogitsInGpuChunk) / weight.size(0),
                 kLeastRowsInChunk);
    const int64_t chunks = DivideUp(rows, most);
    const at::Tensor sum = input.new_zeros({}, at::kDouble);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const Range range = Share(rows, chunk, chunks);
      const at::Tensor places =
          labelled.defined() ? labelled.slice(0, range.begin, range.end) : labelled;
      const auto part_of = [&](const at::Tensor& all) {
        return places.defined() ? all.index_select(0, places)
                                : all.slice(0, range.begin, range.end);
      };
      const at::Tensor hidden = part_of(input).to(settings.type);
      at::Tensor scores = at::linear(hidden, matrix, offsets).to(at::kFloat);
      sum.add_(input.is_cpu() ? ToGradientOnCpu(scores, part_of(target))
                              : ToGradientOnGpu(scores, part_of(target), settings.ignore_index));
      if (of_bias.defined()) of_bias.add_(scores.sum(0));
      if (!of_input.defined() && !of_weight.defined()) continue;
      scores = scores.to(settings.type);
      if (of_input.defined()) {
        const at::Tensor own = at::mm(scores, matrix).to(at::kFloat);
        places.defined() ? of_input.index_copy_(0, places, own) : part_of(of_input).copy_(own);
      }
      if (!of_weight.defined()) continue;
      settings.type == at::kFloat ? of_weight.addmm_(scores.t(), hidden)
                                  : of_weight.add_(at::mm(scores.t(), hidden));
    }

    const at::Tensor divisor = settings.mean ? counts.sum(at::kDouble) : sum.new_ones({});
    context->saved_data["divisor"] = divisor;
    context->saved_data["gradients"] = c10::ivalue::Tuple::create(of_input, of_weight, of_bias);
    return sum.div(divisor).to(at::kFloat);
  }

  // NOLINTNEXTLINE(readability-identifier-naming): autograd's name.
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& of_loss) {
    const at::Tensor factor =
        of_loss[0].div(context->saved_data["divisor"].toTensor().clamp_min(1)).to(at::kFloat);
    // Where the model returns this loss and its count, the factor is 1.
    const bool is_one = factor.is_cpu() && factor.item<float>() == 1;
    const c10::IValue saved = std::exchange(context->saved_data["gradients"], {});
    torch::autograd::variable_list gradients;
    for (const c10::IValue& value : saved.toTupleRef().elements()) {
      const at::Tensor& gradient = value.toTensor();
      gradients.push_back(gradient.defined() && !is_one ? gradient.mul_(factor) : gradient);
    }
    gradients.resize(5);
    return gradients;
  }
};

at::Tensor LinearCrossEntropy(const at::Tensor& input, const at::Tensor& weight,
                              const std::optional<at::Tensor>& bias, const at::Tensor& target,
                              int64_t reduction, int64_t ignore_index, bool may_wait) {
  const at::DeviceType device = input.device().type();
  LossSettings settings{.type = input.scalar_type(),
                        .mean = reduction == at::Reduction::Mean,
                        .ignore_index = ignore_index,
                        .leaves_out_ignored = may_wait || input.is_cpu(),
                        .with_gradient = at::GradMode::is_enabled()};
  if (at::autocast::is_autocast_enabled(device)) {
    settings.type = at::autocast::get_autocast_dtype(device);
  }
  if (input.is_cpu() && CpuLacksProductsOf(settings.type)) settings.type = at::kFloat;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor rows = input.reshape({-1, input.size(-1)});
  TORCH_CHECK(rows.size(0) == target.numel(), "has ", target.numel(), " labels for ", rows.size(0),
              " positions");
  return ChunkedCrossEntropy::apply(rows, weight, bias, target.reshape(-1), settings);
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
TORCH_LIBRARY(muster, library) {
  // In a loss's schema, `weight` would mean the weights of the classes.
  library.def(
      "linear_cross_entropy(Tensor input, Tensor matrix, Tensor? bias, Tensor target, "
      "int reduction, int ignore_index, bool may_wait) -> Tensor",
      LinearCrossEntropy);
}

}  // namespace

Node LinearCrossEntropyNode() {
  return {.op = "linear_cross_entropy",
          .schema = &c10::Dispatcher::singleton()
                         .findSchemaOrThrow("muster::linear_cross_entropy", "")
                         .schema()};
}

}  // namespace muster
