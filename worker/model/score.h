#pragma once

#include <span>

#include "muster/v1/job.pb.h"
#include "worker/model/loss.h"

namespace muster {

// Returns the rows of one validation pass: as many as one of `devices` had in a training pass, or
// for a built-in model perhaps more.
int64_t RowsToScoreAtOnce(const v1::JobSpec& spec, int devices);

// Adds up how a model does on rows that it does not train on.
class Score {
 public:
  Score(const Loss* loss, at::Device device);

  void Add(std::span<Value* const> outputs, const Batch& batch);
  // The totals of several devices can be summed in place.
  const at::Tensor& totals() const { return totals_; }
  v1::Validation Result(bool labels_are_tokens) const;

 private:
  const Loss* loss_;
  at::Tensor totals_;
};

}  // namespace muster
