#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "worker/model/graph/tensor_role.h"

namespace muster {

// A range of one tensor of the training state, which one device holds and is to save.
struct TensorPiece {
  // These are the parts of a Snapshot.
  enum class Part : uint8_t { kModel, kOptimizer, kRounds };

  Part part = Part::kModel;
  // The names and the shape are the whole tensor's.
  std::vector<std::string> names;
  std::vector<int64_t> shape;
  TensorRole role = TensorRole::kTrained;
  // The index of the piece's first element in the flattened tensor.
  int64_t begin = 0;
  // A contiguous view of the state's own memory, in the tensor's type. It may be on any device.
  at::Tensor values;
};

}  // namespace muster
