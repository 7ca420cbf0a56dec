#pragma once

#include <span>

#include "muster/v1/job.pb.h"
#include "worker/model/auc.h"
#include "worker/model/loss.h"
#include "worker/model/metric_plan.h"

namespace muster {

// Returns the rows of one validation pass: as many as one of `devices` had in a training pass, or
// for a built-in model perhaps more.
int64_t RowsToScoreAtOnce(const v1::JobSpec& spec, int devices);

// Adds up how a model does on rows that it does not train on. It keeps only sums and single scores,
// so the result is the same however the rows are shared out.
class Score {
 public:
  Score(const Loss* loss, const MetricPlan* plan, at::Device device);

  void Add(std::span<Value* const> outputs, const Batch& batch);
  void Merge(const Score& other);

  // All scorers call it, and all get the result over their rows together.
  absl::StatusOr<v1::Validation> Result(const Scorers& scorers) const;

 private:
  void AddClasses(const at::Tensor& logits, const at::Tensor& labels);
  void AddBinary(const at::Tensor& logits, const at::Tensor& labels);
  void AddValues(const at::Tensor& values, const at::Tensor& labels);
  // Its rows count each class's labels, its predictions, and those that are right.
  at::Tensor ClassCounts() const;

  const Loss* loss_;
  const MetricPlan* plan_;
  at::Tensor totals_;
  RankedScores ranked_;
};

}  // namespace muster
