#pragma once

#include <span>

#include "muster/v1/job.pb.h"
#include "worker/model/loss.h"

namespace muster {

// As many as fitted one of `devices` in training.
int64_t RowsToScoreAtOnce(const v1::JobSpec& spec, int devices);

// Adds up how a model does on rows that it does not train on.
class Score {
 public:
  Score(const Loss* loss, at::Device device);

  void Add(std::span<Value* const> outputs, const Batch& batch);
  // Those of several devices can be summed in place.
  const at::Tensor& totals() const { return totals_; }
  v1::Validation Result(bool labels_are_tokens) const;

 private:
  const Loss* loss_;
  at::Tensor totals_;
};

}  // namespace muster
