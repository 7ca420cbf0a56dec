#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/optim/matrices.h"

namespace muster {

// A stretch of the flat layout whose parameters are updated alike.
struct GroupRange {
  Range range;
  double learning_rate_factor = 1;
  std::optional<double> weight_decay;
  // Whether they are Muon's matrices.
  bool orthogonalized = false;
};

// Whether a shell pattern matches the whole of one of the tensor's names.
bool Matches(const std::string& pattern, const GraphTensor& tensor);
bool MatchesAny(const google::protobuf::RepeatedPtrField<std::string>& patterns,
                const GraphTensor& tensor);

// Covers the layout in order. Refuses a group that gets no parameter, as after a typing mistake.
absl::StatusOr<std::vector<GroupRange>> ResolveGroups(const v1::Optimizer& optimizer,
                                                      const FlatLayout& layout,
                                                      std::span<const Matrix> matrices,
                                                      std::vector<std::string>& notices);

}  // namespace muster
