#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "muster/stored/v1/preprocessing.pb.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/batch.h"
#include "worker/model/executor/value.h"

namespace muster {

// Two scalars on a device. The mean loss is `sum` over `count`, so devices with unequal batches can
// add theirs up.
struct LossSum {
  at::Tensor sum;
  // Rows, or the labels that are not ignored, or the sum of their classes' weights.
  at::Tensor count;
};

// A host that runs ahead of its device reads nothing back from it.
enum class Host : uint8_t { kMayWait, kRunsAhead };

// Computes a job's loss from the model's outputs, and the gradient that starts the backward pass.
class Loss {
 public:
  virtual ~Loss() = default;

  // Adds a pass to `total`, and makes its sum's derivative the gradient of the first output. Where
  // only a host that waits could work the sum out, it becomes NaN. Throws ModelError.
  void Add(std::span<Value* const> outputs, const Batch& batch, const LossSum& total,
           Host host = Host::kMayWait) const;

 private:
  virtual void AddPass(std::span<Value* const> outputs, const Batch& batch, const LossSum& total,
                       Host host) const = 0;
};

// The loss `model`.
std::unique_ptr<Loss> MakeModelsOwnLoss();

// `label` has the weights of `loss_options.balanced`.
std::unique_ptr<Loss> MakeLoss(const v1::JobSpec& spec, const stored::v1::Label& label);

// Returns the dimension of `logits` that has the classes: the last if that fits, or else the
// second.
int64_t ClassDimension(const at::Tensor& logits, const at::Tensor& labels);

}  // namespace muster
