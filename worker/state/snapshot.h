#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <absl/status/statusor.h>

#include "muster/stored/v1/balance.pb.h"
#include "muster/stored/v1/checkpoint.pb.h"
#include "worker/model/graph/tensor_role.h"

namespace muster {

// A tensor of the training state, with the names that files give it.
struct NamedTensor {
  absl::StatusOr<at::Tensor> Load() const { return load ? load() : values; }

  // Tied weights have several.
  std::vector<std::string> names;
  at::Tensor values;
  TensorRole role = TensorRole::kTrained;
  // For a tensor that is in shards: `values` has only its shape and type, and this gathers it.
  std::function<absl::StatusOr<at::Tensor>()> load;
};

// All of a job's training state, by name, whatever the number of workers. Checkpoints, healing
// and the final model go through this type, so state that is left out of it is lost.
struct Snapshot {
  stored::v1::Counters counters;
  // The state_dict.
  std::vector<NamedTensor> model;
  // Moments and the average, as "PARAMETER.SLOT", and the changing buffers that the state_dict
  // leaves out.
  std::vector<NamedTensor> optimizer;
  // Under averaging: the outer momentum, and what the partitions keep.
  std::vector<NamedTensor> rounds;
  // Null unless the ordering balances gradients.
  std::shared_ptr<const stored::v1::Balance> balance;
  // The state_dict that the job ends with, if that is in shards of its own.
  std::vector<NamedTensor> result;

  bool is_here() const {
    return std::ranges::none_of(model, [](const NamedTensor& tensor) { return bool{tensor.load}; });
  }

  // Returns a copy that further training does not change. is_here() must be true.
  Snapshot CopyToCpu() const {
    Snapshot copy = *this;
    for (auto* part : {&copy.model, &copy.optimizer, &copy.rounds}) {
      for (NamedTensor& tensor : *part) {
        tensor.values = tensor.values.to(at::kCPU, tensor.values.scalar_type(),
                                         /*non_blocking=*/false, tensor.role != TensorRole::kFixed);
      }
    }
    return copy;
  }
};

}  // namespace muster
