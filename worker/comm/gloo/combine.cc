#include "worker/comm/gloo/combine.h"

#include "worker/kernels/cpu_kernels.h"

namespace muster {
namespace {

at::Tensor Apply(ReduceOp op, const at::Tensor& a, const at::Tensor& b) {
  switch (op) {
    case ReduceOp::kSum:
      return a.add(b);
    case ReduceOp::kProduct:
      return a.mul(b);
    case ReduceOp::kMin:
      return a.minimum(b);
    case ReduceOp::kMax:
      break;
  }
  return a.maximum(b);
}

}  // namespace

void Combine(ReduceOp op, std::span<const at::Tensor> inputs, const at::Tensor& result) {
  if (op == ReduceOp::kSum && result.scalar_type() == at::kFloat) {
    std::vector<const float*> addends;
    for (const at::Tensor& input : inputs) addends.push_back(input.const_data_ptr<float>());
    if (addends == std::vector{result.const_data_ptr<float>()}) return;
    kernels::Sum(addends, result.mutable_data_ptr<float>(), result.numel());
    return;
  }
  // More than two bfloat16 numbers are added in float32, and rounded once.
  const bool widen = inputs.size() > 2 && result.scalar_type() == at::kBFloat16;
  at::Tensor total = widen ? inputs.front().to(at::kFloat) : inputs.front();
  for (const at::Tensor& input : inputs.subspan(1)) total = Apply(op, total, input);
  result.copy_(total);
}

}  // namespace muster
