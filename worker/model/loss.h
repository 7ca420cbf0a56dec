#pragma once

#include <memory>
#include <span>

#include "muster/v1/job_spec.pb.h"
#include "worker/executor/value.h"
#include "worker/model/batch.h"

namespace muster {

// The mean loss is that of `sum` over `count`, so devices with unequal batches can add theirs up.
struct LossSum {
  at::Tensor sum;
  // Rows, or the labels that are not ignored.
  double count;
};

class Loss {
 public:
  virtual ~Loss() = default;

  // Makes the sum's derivative the gradient of the first output.
  virtual LossSum Sum(std::span<Value* const> outputs, const Batch& batch) const = 0;
  // As Sum, but adds to two scalars on the device, and reads nothing back from it. Where that
  // cannot give Sum's result, the sum becomes NaN.
  virtual void AddOnDevice(std::span<Value* const> outputs, const Batch& batch,
                           const at::Tensor& sum, const at::Tensor& count) const;
  virtual bool has_accuracy() const { return false; }
  // How much of the count is predicted rightly, if the loss has an accuracy.
  virtual at::Tensor Correct(const at::Tensor& /*output*/, const Batch& /*batch*/) const {
    return {};
  }
};

std::unique_ptr<Loss> MakeLoss(v1::Loss kind);

}  // namespace muster
