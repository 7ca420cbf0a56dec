#pragma once

#include <optional>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace muster {

// All who have scored a share of the rows. They make the same calls of `sum`, in the same order.
struct Scorers {
  int rank = 0;
  int size = 1;
  absl::FunctionRef<absl::Status(std::span<double>)> sum;
};

// Keeps scores on the host, for the exact area under their ROC curves.
class RankedScores {
 public:
  // `scores` are float32 and `positive` is boolean, both of the shape [labels, classes].
  void Add(const at::Tensor& scores, const at::Tensor& positive);
  void Merge(const RankedScores& other);

  // Returns the mean area of the classes that have both positive and negative labels. It is unset
  // if none has, or a score is NaN. Scorers send each other only their positives' scores.
  absl::StatusOr<std::optional<double>> Auc(int64_t classes, const Scorers& scorers) const;

 private:
  // Pairs of a class and a score, one after another, from all scorers.
  absl::StatusOr<std::vector<double>> GatherPositives(const Scorers& scorers) const;

  std::vector<at::Tensor> scores_;
  std::vector<at::Tensor> positive_;
};

}  // namespace muster
