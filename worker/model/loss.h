#pragma once

#include <memory>

#include "muster/v1/job_spec.pb.h"
#include "worker/model/operators.h"

namespace muster {

// A loss as a sum over rows, so that devices with unequal batches can add theirs up. A row's loss
// is its mean over the outputs.
class Loss {
 public:
  virtual ~Loss() = default;

  // Returns the sum, and makes its derivative the gradient of `output`.
  virtual at::Tensor Sum(Value& output, const at::Tensor& labels) const = 0;
  virtual bool has_accuracy() const { return true; }
  // How many rows are predicted rightly, if the loss has an accuracy.
  virtual at::Tensor Correct(const at::Tensor& output, const at::Tensor& labels) const = 0;
};

std::unique_ptr<Loss> MakeLoss(v1::Loss kind);

}  // namespace muster
