#include <ATen/core/function_schema.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "worker/model/executor/boxed_call.h"

namespace muster {
namespace {

using c10::IValue;
using Stack = std::vector<IValue>;

// Applies `change` to a tensor, or to each of a list of tensors.
template <typename Change>
IValue MapTensors(const IValue& value, Change change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isTensorList()) return value;
  std::vector<at::Tensor> tensors = value.toTensorVector();
  for (at::Tensor& tensor : tensors) tensor = change(tensor);
  return tensors;
}

// Takes the operator out of autocast, as the CPU's autocast does for those that need float32.
BoxedCall InFloat32(BoxedCall call) {
  return [call = std::move(call)](Stack& stack) {
    if (c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA)) return call(stack);
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastCUDA);
    for (IValue& argument : stack) {
      argument = MapTensors(argument, [](const at::Tensor& tensor) {
        return at::isReducedFloatingType(tensor.scalar_type()) ? tensor.to(at::kFloat) : tensor;
      });
    }
    call(stack);
  };
}

BoxedCall WithArgumentOnHost(int index, BoxedCall call) {
  return [index, call = std::move(call)](Stack& stack) {
    stack[index] = stack[index].toTensor().cpu();
    call(stack);
  };
}

// Whenever the generator has been seeded anew, cuDNN rebuilds its dropout state, and for that waits
// for the GPU while it holds a lock that all GPUs share. So this calls one layer at a time without
// dropout, and puts an ordinary dropout between them.
BoxedCall LayerByLayer(const c10::FunctionSchema& schema, BoxedCall call) {
  return [&schema, call = std::move(call)](Stack& stack) {
    const auto argument = [&](Stack& of, const char* name) -> IValue& {
      return of[schema.argumentIndexWithName(name).value()];
    };
    const int64_t layers = argument(stack, "num_layers").toInt();
    const double dropout = std::exchange(argument(stack, "dropout"), 0.0).toDouble();
    const std::vector<at::Tensor> weights = argument(stack, "params").toTensorVector();
    const int64_t weights_per_layer = std::ssize(weights) / layers;
    // The layers compute with time first.
    const bool batch_first = schema.argumentIndexWithName("batch_first") &&
                             std::exchange(argument(stack, "batch_first"), false).toBool();

    at::Tensor sequence = batch_first ? stack[0].toTensor().transpose(0, 1) : stack[0].toTensor();
    std::vector<std::vector<at::Tensor>> last_states(schema.returns().size() - 1);
    for (int64_t layer = 0; layer < layers; ++layer) {
      Stack one = stack;
      one[0] = layer == 0 ? sequence : at::dropout(sequence, dropout, /*train=*/true);
      argument(one, "num_layers") = 1;
      argument(one, "hx") = MapTensors(argument(stack, "hx"), [&](const at::Tensor& states) {
        return states.chunk(layers)[layer];
      });
      const auto first = weights.begin() + layer * weights_per_layer;
      argument(one, "params") = std::vector(first, first + weights_per_layer);
      call(one);
      sequence = one[0].toTensor();
      for (size_t kind = 0; kind < last_states.size(); ++kind) {
        last_states[kind].push_back(one[kind + 1].toTensor());
      }
    }
    stack = {batch_first ? sequence.transpose(0, 1) : sequence};
    for (const std::vector<at::Tensor>& states : last_states) stack.emplace_back(at::cat(states));
  };
}

}  // namespace

BoxedCall WithGpuWorkarounds(const Node& node, BoxedCall call) {
  const bool recurrent = node.Find("num_layers") != nullptr;
  if (recurrent && node.DrawsRandomNumbers()) call = LayerByLayer(*node.schema, std::move(call));
  // CUDA's autocast runs recurrent layers in float16 whatever type it was asked for, where the
  // gradients of a summed loss can overflow. It refuses binary_cross_entropy.
  if (recurrent || node.op == "binary_cross_entropy") call = InFloat32(std::move(call));
  // The executor keeps all of a model's tensors on its device, but ATen reads these on the host.
  for (const char* name : {"tensor_indices_or_sections", "batch_sizes"}) {
    if (const std::optional<int> index = node.schema->argumentIndexWithName(name)) {
      call = WithArgumentOnHost(*index, std::move(call));
    }
  }
  return call;
}

}  // namespace muster
