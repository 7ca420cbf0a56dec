#include "worker/model/executor/float32_products.h"

#include <ATen/Version.h>
#include <ATen/ops/matmul.h>
#include <torch/csrc/autograd/custom_function.h>

#include "worker/model/executor/boxed_call.h"

namespace muster {
namespace {

// Multiplies by a frozen matrix. Autograd would keep the matrix's float32 copy until the backward
// pass, and so hold the whole model in both types.
struct FrozenProduct : torch::autograd::Function<FrozenProduct> {
  // NOLINTNEXTLINE(readability-identifier-naming): autograd's name.
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& matrix) {
    context->save_for_backward({matrix});
    return at::matmul(input, matrix.to(at::kFloat));
  }

  // NOLINTNEXTLINE(readability-identifier-naming): autograd's name.
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& of_result) {
    return {at::matmul(of_result[0], context->get_saved_variables()[0].to(at::kFloat).t()), {}};
  }
};

at::Tensor Affine(const at::Tensor& input, const at::Tensor& matrix, const c10::IValue& bias) {
  const at::Tensor product = FrozenProduct::apply(input.to(at::kFloat), matrix);
  return (bias.isNone() ? product : product.add(bias.toTensor())).to(input.scalar_type());
}

}  // namespace

// ATEN_CPU_CAPABILITY can lower what ATen reports.
bool CpuLacksProductsOf(at::ScalarType type) {
  static const bool has_bfloat16 =
      at::get_cpu_capability() == "AVX512" && __builtin_cpu_supports("avx512bf16");
  return type == at::kHalf || (type == at::kBFloat16 && !has_bfloat16);
}

BoxedCall WithFloat32Products(const Node& node, BoxedCall call) {
  if (node.op.ends_with('_') ||
      !node.IsOneOf({"linear", "addmm", "mm", "matmul", "bmm", "baddbmm", "conv1d", "conv2d",
                     "scaled_dot_product_attention"})) {
    return call;
  }
  const bool is_linear = node.op == "linear";
  const bool is_addmm = node.op == "addmm" && node.Number("alpha") == 1 && node.Number("beta") == 1;
  return [=, call = std::move(call)](std::vector<c10::IValue>& stack) {
    const at::ScalarType type = stack[0].toTensor().scalar_type();
    if (!CpuLacksProductsOf(type)) return call(stack);
    const auto is_frozen_matrix = [&](size_t index) {
      return stack[index].toTensor().dim() == 2 && !stack[index].toTensor().requires_grad();
    };
    if (is_linear && is_frozen_matrix(1)) {
      stack = {Affine(stack[0].toTensor(), stack[1].toTensor().t(), stack[2])};
    } else if (is_addmm && is_frozen_matrix(2)) {
      stack = {Affine(stack[1].toTensor(), stack[2].toTensor(), stack[0])};
    } else {
      for (c10::IValue& argument : stack) {
        if (argument.isTensor() && argument.toTensor().scalar_type() == type) {
          argument = argument.toTensor().to(at::kFloat);
        }
      }
      call(stack);
      stack[0] = stack[0].toTensor().to(type);
    }
  };
}

}  // namespace muster
