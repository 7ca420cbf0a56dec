#include "worker/model/sketch/projection.h"

#include <cmath>
#include <span>

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace muster {
namespace {

// Up to here one matrix product is quicker than the two passes of a fold.
constexpr int64_t kWidestDense = 32;

}  // namespace

Projection::Projection(int64_t from, int64_t to, Random& random) : from_(from), to_(to) {
  const bool dense = to < from && to <= kWidestDense;
  signs_ = dense ? at::empty({from, to}, at::kFloat) : at::empty({from}, at::kFloat);
  const float size = dense ? 1 / std::sqrt(static_cast<float>(to)) : 1;
  for (float& sign : std::span(signs_.mutable_data_ptr<float>(), signs_.numel())) {
    sign = random.Below(2) == 0 ? size : -size;
  }
}

void Projection::MoveTo(at::Device device) {
  if (signs_.defined()) signs_ = signs_.to(device);
}

at::Tensor Projection::Apply(const at::Tensor& values) const {
  if (!signs_.defined()) return values;
  if (is_dense()) return values.matmul(signs_);
  if (from_ == to_) return values.mul(signs_);
  const int64_t folds = (from_ + to_ - 1) / to_;
  const at::Tensor padded = at::constant_pad_nd(values.mul(signs_), {0, folds * to_ - from_});
  return padded.unflatten(-1, {folds, to_}).sum(-2);
}

at::Tensor Projection::Rows(const at::Tensor& indices) const {
  if (is_dense()) return signs_.index_select(0, indices);
  const at::Tensor rows = at::zeros({indices.numel(), to_}, indices.options().dtype(at::kFloat));
  const at::Tensor places = indices.remainder(to_).unsqueeze(1);
  return signs_.defined() ? rows.scatter_(1, places, signs_.index_select(0, indices).unsqueeze(1))
                          : rows.scatter_(1, places, 1);
}

}  // namespace muster
