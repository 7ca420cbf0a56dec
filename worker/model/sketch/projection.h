#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include "common/base/random.h"

namespace muster {

// A fixed linear map from `from` numbers to `to`, which keeps inner products on average.
class Projection {
 public:
  // The identity.
  explicit Projection(int64_t size = 0) : from_(size), to_(size) {}
  // Even where the sizes are equal it flips signs, so that parameters which share places in a
  // vector do not add up in step.
  Projection(int64_t from, int64_t to, Random& random);

  int64_t from() const { return from_; }
  int64_t to() const { return to_; }
  void MoveTo(at::Device device);

  // Along the last dimension. The identity returns `values` themselves.
  at::Tensor Apply(const at::Tensor& values) const;
  // The images of the unit vectors with these indices.
  at::Tensor Rows(const at::Tensor& indices) const;

 private:
  bool is_dense() const { return signs_.defined() && signs_.dim() == 2; }

  int64_t from_;
  int64_t to_;
  // A matrix or, where that would cost too much, one sign for each number, which then goes to the
  // place of its index modulo `to`. Undefined for the identity.
  at::Tensor signs_;
};

}  // namespace muster
