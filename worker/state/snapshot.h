#pragma once

#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "muster/stored/v1/checkpoint.pb.h"

namespace muster {

struct NamedTensor {
  std::string name;
  at::Tensor values;
};

// All of a job's training state, by name, whatever the number of workers. Checkpoints, healing
// and the final model go through this type, so state that is left out of it is lost.
struct Snapshot {
  stored::v1::Counters counters;
  // The state_dict.
  std::vector<NamedTensor> model;
  // As "PARAMETER.MOMENT".
  std::vector<NamedTensor> optimizer;

  std::vector<NamedTensor> All() const {
    std::vector<NamedTensor> all = model;
    all.insert(all.end(), optimizer.begin(), optimizer.end());
    return all;
  }

  // With tensors of its own, which training does not change.
  Snapshot CopyToCpu() const {
    Snapshot copy = *this;
    for (auto* part : {&copy.model, &copy.optimizer}) {
      for (NamedTensor& tensor : *part) {
        tensor.values =
            tensor.values.to(at::kCPU, at::kFloat, /*non_blocking=*/false, /*copy=*/true);
      }
    }
    return copy;
  }
};

}  // namespace muster
