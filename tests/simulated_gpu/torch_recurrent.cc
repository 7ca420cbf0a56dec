// Recurrent layers on the simulated GPUs. Without cuDNN, ATen runs them as fused cells that only
// CUDA has. What cuDNN would do wrong with a call is a misuse here.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "tests/simulated_gpu/streams.h"

namespace muster::simulated {
namespace {

using Bias = const std::optional<at::Tensor>&;

at::Tensor Biased(const at::Tensor& gates, Bias bias) {
  return bias && bias->defined() ? gates.add(*bias) : gates;
}

// The last result of each cell is a workspace for CUDA's own backward pass.
std::tuple<at::Tensor, at::Tensor, at::Tensor> LstmCell(const at::Tensor& from_input,
                                                        const at::Tensor& from_hidden,
                                                        const at::Tensor& cell, Bias input_bias,
                                                        Bias hidden_bias) {
  const auto gates =
      Biased(from_input, input_bias).add(Biased(from_hidden, hidden_bias)).chunk(4, 1);
  const at::Tensor next = gates[1].sigmoid().mul(cell).add(gates[0].sigmoid().mul(gates[2].tanh()));
  return {gates[3].sigmoid().mul(next.tanh()), next, {}};
}

std::tuple<at::Tensor, at::Tensor> GruCell(const at::Tensor& from_input,
                                           const at::Tensor& from_hidden, const at::Tensor& hidden,
                                           Bias input_bias, Bias hidden_bias) {
  const auto inputs = Biased(from_input, input_bias).chunk(3, 1);
  const auto hiddens = Biased(from_hidden, hidden_bias).chunk(3, 1);
  const at::Tensor reset = inputs[0].add(hiddens[0]).sigmoid();
  const at::Tensor update = inputs[1].add(hiddens[1]).sigmoid();
  const at::Tensor candidate = inputs[2].add(reset.mul(hiddens[2])).tanh();
  return {hidden.sub(candidate).mul(update).add(candidate), {}};
}

void CheckAsCudnn(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto argument = [&](const char* name) {
    const size_t first = stack->size() - op.schema().arguments().size();
    return (*stack)[first + op.schema().argumentIndexWithName(name).value()];
  };
  if (argument("train").toBool() && argument("dropout").toDouble() > 0) {
    Misuse(
        "after each seeding, cuDNN's dropout waits for the GPU under a lock that all GPUs share");
  }
  if (!c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA)) {
    Misuse("under autocast, cuDNN's recurrent layers compute in float16");
  }
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradCUDA, library) {
  library.impl("_thnn_fused_lstm_cell", LstmCell);
  library.impl("_thnn_fused_gru_cell", GruCell);
  for (const char* name : {"lstm.input", "gru.input", "rnn_tanh.input", "rnn_relu.input"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<CheckAsCudnn>());
  }
}

}  // namespace muster::simulated
